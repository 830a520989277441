import { expect, test } from "vitest";
import { IdGroups } from "../../src/util/id-groups.ts";

test.each([3, 1_000])(
  "a group of %i keeps its order, loses only what is taken out, and ends with its last ID",
  (size) => {
    const ids = Array.from({ length: size }, (_, n) => `id-${n}`);
    const groups = new IdGroups();
    for (const id of ids) groups.add("a", id);
    groups.add("b", "id-1");

    for (const id of ["id-1", "id-1", "stranger"]) groups.delete("a", id);
    expect([...groups.get("a")]).toEqual(ids.filter((id) => id !== "id-1"));
    for (const id of ids) groups.delete("a", id);
    expect([groups.has("a"), [...groups.get("a")], [...groups.get("b")]]).toEqual([false, [], ["id-1"]]);
  },
);
