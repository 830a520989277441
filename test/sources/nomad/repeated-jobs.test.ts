import fc from "fast-check";
import { expect, test } from "vitest";
import { RepeatedJobs } from "../../../src/sources/nomad/repeated-jobs.ts";
import { SEEDED } from "../../model/samples.ts";

/** Rich in what is looked for: as text, and as keys that a job's author can choose. */
const word = fc.constantFrom("Job", "JobID", 'x"Job', '"Job":{', '},"JobID":', "a", "b", "é🙂");
const { value } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, word, fc.nat(1), fc.dictionary(word, tie("value"), { maxKeys: 3 })),
}));
const job = fc.oneof(fc.constantFrom({ ID: "a" }, { ID: "b" }), value);
const allocation = fc.tuple(value, job, word, value).map(([A, Job, JobID, Z]) => ({ A, Job, JobID, Z }));
const answer = fc.oneof(allocation, fc.array(fc.oneof(allocation, allocation, value)), value).map(JSON.stringify);

function outcome(parse) {
  try {
    return parse();
  } catch {
    return "refused";
  }
}

test("answers, whole or damaged, are what JSON.parse makes of them, whatever came before", () => {
  const damaged = fc
    .tuple(answer, fc.nat(), fc.nat(2), fc.constantFrom("", ...'"{},\\'))
    .map(([text, at, cut, added]) => text.slice(0, at % text.length) + added + text.slice((at % text.length) + cut));
  const property = fc.property(fc.array(fc.oneof(answer, damaged)), (texts) => {
    const jobs = new RepeatedJobs();
    for (const text of texts) expect(outcome(() => jobs.parse(text))).toEqual(outcome(() => JSON.parse(text)));
  });
  fc.assert(property, { ...SEEDED, numRuns: 1_000 });
});

test("a job's text is parsed once", () => {
  const jobs = new RepeatedJobs();
  const [first, second] = [1, 2].map((ID) => jobs.parse(JSON.stringify({ ID, Job: { Version: 1 }, JobID: "shop" })));
  expect(first.Job).toBe(second.Job);
});
