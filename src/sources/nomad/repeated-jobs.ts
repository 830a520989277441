import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import { parseJson } from "../../model/stored.ts";

// Nomad repeats the whole job in every allocation, where it is half of the text or more. It sorts an object's keys, so
// the job stands between these two. Neither can occur inside a string, whose quotes are escaped.
const BEFORE = '"Job":{';
const AFTER = '},"JobID":';

const MAX_KEPT_CHARACTERS = 4 * 2 ** 20;
/** What stands in a job's place while the rest is parsed. Nobody can put it into an allocation. */
const PLACEHOLDER = randomUUID();

/** Parses allocations, but the text of a job only the first time that it is met. */
export class RepeatedJobs {
  /** By the text's length and the job's ID. */
  readonly #known = new LRUCache<string, { text: string; job: unknown }>({
    maxSize: MAX_KEPT_CHARACTERS,
    sizeCalculation: ({ text }) => text.length,
  });

  /** What JSON.parse makes of one allocation or of a list of them. Allocations share their jobs, so none may be changed. */
  parse(text: string): unknown {
    const jobs: unknown[] = [];
    let rest = "";
    let from = 0;
    for (let at = text.indexOf(BEFORE); at !== -1; at = text.indexOf(BEFORE, from)) {
      const start = at + BEFORE.length - 1;
      const end = text.indexOf(AFTER, start) + 1;
      const job = end === 0 ? undefined : this.#jobIn(text, start, end);
      if (job === undefined) return JSON.parse(text);
      jobs.push(job);
      rest += `${text.slice(from, start)}"${PLACEHOLDER}"`;
      from = end;
    }
    const value: unknown = JSON.parse(rest + text.slice(from));
    const owners = ([value].flat() as ({ Job?: unknown } | null)[]).filter((each) => each?.Job === PLACEHOLDER);
    // Something deeper had the same two keys.
    if (owners.length !== jobs.length) return JSON.parse(text);
    for (const [n, owner] of owners.entries()) if (owner !== null) owner.Job = jobs[n];
    return value;
  }

  forget(): void {
    if (this.#known.size > 0) this.#known.clear();
  }

  /** Undefined if that part of the text is not one whole object. */
  #jobIn(whole: string, start: number, end: number): unknown {
    const text = whole.slice(start, end);
    const key = `${text.length} ${whole.slice(end + AFTER.length, whole.indexOf('"', end + AFTER.length))}`;
    const known = this.#known.get(key);
    if (known?.text === text) return known.job;
    const job = parseJson(text);
    // A slice would keep the whole answer in memory.
    if (job !== undefined) this.#known.set(structuredClone(key), { text: structuredClone(text), job });
    return job;
  }
}
