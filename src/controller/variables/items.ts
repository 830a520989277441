import type { PolicyText } from "../../model/policy-text.ts";
import { digest } from "../../policy/compile.ts";
import { VARIABLE_ITEM } from "../../policy/policy.ts";
import type { Variable } from "./variables.ts";

// What `apply` keeps in a Variable beside the policy. Others may keep more items there, which it leaves alone.

const [AUTHOR, OWNER] = ["applied_by", "applied_owner"];
/** Of the text that the author applied. Nomad's own tools can change the text and leave the other items. */
const DIGEST = "applied_digest";
export const MAX_NAME_CHARACTERS = 256;

/** With no `owner`, the Variable keeps the one that it has. */
export function itemsFor(
  old: Variable | null,
  { text, author, owner }: { text: string; author: string; owner: string | null },
): Variable["items"] {
  const signed = { [VARIABLE_ITEM]: text, [AUTHOR]: author, [DIGEST]: digest(text) };
  return { ...old?.items, ...signed, ...(owner !== null && { [OWNER]: owner }) };
}

export function writtenIn({ items, modifiedMs }: Variable): PolicyText {
  const text = items[VARIABLE_ITEM] ?? null;
  const nameIn = (item: string): string | null => items[item]?.slice(0, MAX_NAME_CHARACTERS) ?? null;
  const author = text !== null && items[DIGEST] === digest(text) ? nameIn(AUTHOR) : null;
  return { text, time: new Date(modifiedMs).toISOString(), author, owner: nameIn(OWNER) };
}
