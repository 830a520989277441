import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { requireBearer } from "../../src/http/guard.ts";
import { fileToken, fixedToken } from "../../src/http/token.ts";

const FUZZ = { seed: 4656, numRuns: 500 };

let directory, path;
beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), "allocwatch-"));
  path = join(directory, "token");
  vi.useFakeTimers({ toFake: ["performance"] });
});
afterEach(() => {
  vi.useRealTimers();
  rmSync(directory, { recursive: true });
});

test("a token file reads the same however an editor saved it", () => {
  const blank = fc.string({ unit: fc.constantFrom(" ", "\t", "\n", "\r\n") });
  const marks = fc.constantFrom("", "\ufeff");
  fc.assert(
    fc.property(fc.stringMatching(/^[!-~]+$/), blank, blank, marks, (token, before, after, mark) => {
      writeFileSync(path, mark + before + token + after);
      expect(fileToken(path, "--token-file")()).toBe(token);
    }),
    FUZZ,
  );
});

test("any text is a token that opens our own API, or is refused without being repeated", () => {
  fc.assert(
    fc.property(fc.oneof(fc.string(), fc.string({ unit: "binary" })), (text) => {
      let token;
      try {
        token = fixedToken(text, "T");
      } catch (error) {
        return void expect(error.message).toMatch(
          /^T (is empty: put the token in it|must hold .* printable ASCII \(not UTF-16\))$/,
        );
      }
      requireBearer({ authorization: `Bearer ${text.trim()}` }, token);
      expect(() => requireBearer({ authorization: `Bearer ${text.trim()}x` }, token)).toThrow("the token was refused");
    }),
    FUZZ,
  );
});

test.each([
  ["", "is empty"],
  ["Secret ID = 1234\n", "must hold the token alone"],
  ["first\nsecond\n", "must hold the token alone"],
])("a file of %j is refused", (content, message) => {
  writeFileSync(path, content);
  expect(() => fileToken(path, "--token-file")).toThrow(`--token-file ${path} ${message}`);
});

test("a file in UTF-16 is refused, and the error says so", () => {
  writeFileSync(path, "\ufeffword\r\n", "utf16le");
  expect(() => fileToken(path, "--token-file")).toThrow(/^--token-file .* printable ASCII \(not UTF-16\)$/);
});

test("a file is followed as it is rewritten, emptied, removed and linked elsewhere", () => {
  writeFileSync(path, "first");
  const token = fileToken(path, "--token-file");
  const after = (change) => {
    change();
    vi.advanceTimersByTime(1_000);
    return token();
  };
  expect(after(() => writeFileSync(path, "second"))).toBe("second");
  expect(after(() => writeFileSync(path, ""))).toBe("second");
  expect(after(() => rmSync(path))).toBe("second");
  writeFileSync(join(directory, "next"), "third");
  expect(after(() => symlinkSync("next", path))).toBe("third");
});
