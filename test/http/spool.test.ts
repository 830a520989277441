import { expect, test } from "vitest";
import { Spool } from "../../src/http/spool.ts";

async function* chunksOf(...texts) {
  for (const text of texts) yield Buffer.from(text);
}

test("answers that are held at once stay apart, and a later one shows nothing of them", async () => {
  const spool = new Spool(10);
  const seen = [];
  const note = async (bytes) => void seen.push(bytes.toString());
  await spool.hold(chunksOf("first", " one."), async (bytes) => {
    await spool.hold(chunksOf("sec", "ond"), note);
    await note(bytes);
  });
  await spool.hold(chunksOf("3"), note);
  expect(seen).toEqual(["second", "first one.", "3"]);
});

test("an answer past the limit is refused, and its buffer serves the next until they are released", async () => {
  const spool = new Spool(2 ** 20);
  const buffers = [];
  const note = async (bytes) => void buffers.push(bytes.buffer);
  await spool.hold(chunksOf("a"), note);
  await expect(spool.hold(chunksOf("a", "b".repeat(2 ** 20)), note)).rejects.toThrow("limit of 1 MiB");
  await spool.hold(chunksOf("a"), note);
  spool.release();
  await spool.hold(chunksOf("a"), note);
  expect(buffers.map((each) => each === buffers[0])).toEqual([true, true, false]);
});
