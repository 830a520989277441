import { matchesParts } from "../util/glob.ts";

// A job's text can hold `${…}`, which only the node fills in. So we can tell what it could become, not what it is.

const VARIABLE = /\$\{[^}]*\}/;

export function couldBecome(text: string, value: string): boolean {
  return matchesParts(text.split(VARIABLE), value);
}

/** Whether it could become some text that starts with `prefix`. */
export function couldStartWith(text: string, prefix: string): boolean {
  const [start = "", ...rest] = text.split(VARIABLE);
  return start.startsWith(prefix) || (rest.length > 0 && prefix.startsWith(start));
}
