import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readJson, readJsonLines, TooLargeError } from "../../src/http/json.ts";
import { readJsonArray, readJsonEnvelope } from "../../src/http/json-array.ts";

const FUZZ = { seed: 4656, numRuns: 400 };

const cuts = fc.array(fc.nat(), { maxLength: 40, size: "max" });
/** Rich in what the scanner looks at, and in characters of several bytes. */
const awkward = fc.string({ unit: fc.constantFrom(...'"\\,[]{}:\n é🙂a1') });
const value = fc.oneof(fc.jsonValue(), awkward, fc.array(awkward), fc.dictionary(awkward, fc.array(awkward)));
const arrayText = fc.tuple(fc.array(value), fc.nat(2)).map(([list, indent]) => JSON.stringify(list, null, indent));

async function* chunked(text: string, at: number[]) {
  const bytes = Buffer.from(text);
  let start = 0;
  for (const end of [...at.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length]) {
    yield bytes.subarray(start, end);
    start = end;
  }
}

async function collect(read: typeof readJsonArray, body: AsyncIterable<Buffer>, limit?: number) {
  const values: unknown[] = [];
  await read(body, (element) => values.push(element), limit);
  return values;
}

async function expectAsJsonParse(text: string, at: number[]) {
  const expected = await readJson(chunked(text, [])).catch(() => undefined);
  const actual = await collect(readJsonArray, chunked(text, at)).catch(() => "refused");
  expect(actual).toEqual(Array.isArray(expected) ? expected : "refused");
}

describe("at any chunking", () => {
  test("a document and a list are what JSON.parse makes of them", () =>
    fc.assert(
      fc.asyncProperty(arrayText, cuts, async (text, at) => {
        expect(await readJson(chunked(text, at))).toEqual(JSON.parse(text));
        expect(await collect(readJsonArray, chunked(text, at))).toEqual(JSON.parse(text));
      }),
      FUZZ,
    ));

  test("a list that is cut short is never taken for a shorter list", () =>
    fc.assert(
      fc.asyncProperty(arrayText, fc.nat(), cuts, async (text, length, at) => {
        await expect(collect(readJsonArray, chunked(text.slice(0, length % text.length), at))).rejects.toThrow();
      }),
      FUZZ,
    ));

  test("a damaged list is refused exactly when JSON.parse refuses it", () =>
    fc.assert(
      fc.asyncProperty(arrayText, fc.nat(), fc.nat(2), awkward, cuts, (text, where, removed, added, at) => {
        const start = where % (text.length + 1);
        return expectAsJsonParse(text.slice(0, start) + added.slice(0, 2) + text.slice(start + removed), at);
      }),
      FUZZ,
    ));

  test("the list in an envelope is what JSON.parse makes of it, whatever stands beside it, and never a part of it", () => {
    const beside = fc.dictionary(fc.constantFrom("index", "[", '"rows', "é"), value);
    return fc.assert(
      fc.asyncProperty(beside, fc.array(value), beside, cuts, fc.nat(), async (before, rows, after, at, length) => {
        const text = JSON.stringify({ ...before, rows, ...after });
        const read = (body, onElement) => readJsonEnvelope(body, "rows", onElement);
        const parsed = JSON.parse(text);
        expect(await collect(read, chunked(text, at))).toEqual(parsed.rows);
        expect((await read(chunked(text, at), () => {})).index).toEqual(
          Array.isArray(parsed.index) ? [] : parsed.index,
        );
        await expect(collect(read, chunked(text.slice(0, length % text.length), at))).rejects.toThrow();
      }),
      FUZZ,
    );
  });

  test("lines are what JSON.parse makes of each", () =>
    fc.assert(
      fc.asyncProperty(fc.array(value), fc.constantFrom("\n", "\r\n", "\n\n"), cuts, async (values, end, at) => {
        const lines = values.map((each) => JSON.stringify(each));
        const expected = lines.map((line) => JSON.parse(line));
        expect(await collect(readJsonLines, chunked(lines.join(end), at))).toEqual(expected);
      }),
      FUZZ,
    ));
});

test.each(["", "null", "{}", '{"a":1,"b":2}', "[,]", "[,1]", "[1,]", "[1,,2]", "[1],[2,3]", "[1,2]]", "[1,2}", "1,2"])(
  "%j is not a list, wherever it is cut",
  async (text) => {
    for (const at of [[], [...text].map((_, position) => position)]) {
      await expect(collect(readJsonArray, chunked(text, at))).rejects.toThrow();
    }
  },
);

describe("limits", () => {
  const MiB = 2 ** 20;

  test.each([
    ["the answer", (body) => readJson(body, MiB)],
    ["one element of the answer", (body) => readJsonArray(body, () => {}, MiB)],
    ["one line of the answer", (body) => readJsonLines(body, () => {}, MiB)],
  ])("reading stops as soon as %s is too large", async (what, read) => {
    let sent = 0;
    async function* endless() {
      yield Buffer.from('["');
      for (;;) {
        sent += 2 ** 16;
        yield Buffer.alloc(2 ** 16, "a");
      }
    }
    await expect(read(endless())).rejects.toEqual(new TooLargeError(what, MiB));
    expect(sent).toBe(MiB);
  });

  test.each([
    [readJsonArray, `[${Array(1_000).fill(1234)}]`],
    [readJsonLines, "1234\n".repeat(1_000)],
  ])("the limit is on each element, not on their sum (%#)", async (read, text) => {
    const at = Array.from({ length: 500 }, (_, n) => n * 10);
    expect(await collect(read, chunked(text, at), 100)).toHaveLength(1_000);
  });
});
