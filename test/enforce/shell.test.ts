import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { runProgram } from "../../src/nftables/shell.ts";
import { until } from "../lab/until.ts";

const run = (argv, input?) => runProgram(argv, input, 60_000);

test("arguments and input reach the program as they are, and each call gets only its own output", async () => {
  const words = ["it's", "$(id) `id` $HOME", 'a"b\\', "two\nlines", "", "; exit", "é*"];
  const large = "é'\n".repeat(500_000);
  const calls = [
    ...words.map((word) => run(["printf", "%s", word])),
    run(["cat"], large),
    run(["cat"], ""),
    run(["cat"]),
  ];
  expect(await Promise.all(calls)).toEqual(
    [...words, large, "", ""].map((stdout) => ({ code: 0, stdout, stderr: "" })),
  );
});

test("a failure gives its code and its words, and input that it left unread reaches no later program", async () => {
  const failed = await run(["sh", "-c", "echo no >&2; exit 130"], "x".repeat(1_000_000));
  expect(failed).toMatchObject({ code: 130, stdout: "", stderr: expect.stringMatching(/^no\n/) });
  expect(await run(["no-such-program"])).toMatchObject({ code: 127, stderr: expect.stringContaining("not found") });
  for (let n = 0; n < 10; n++) expect((await run(["cat"], `${n}`)).stdout).toBe(`${n}`);
});

test("a program that takes too long is ended, and one whose shell is killed fails", async () => {
  const hanging = ["sh", "-c", "echo $$; exec sleep 600"];
  const { code, stdout } = await until(() => runProgram(hanging, undefined, 300).then((each) => each.stdout && each));
  expect(code).toBeNull();
  await until(() => !existsSync(`/proc/${stdout.trim()}/fd/1`), "the program to end");
  expect((await run(["sh", "-c", "kill -9 $PPID"])).code).toBeNull();
  expect((await run(["echo", "well"])).stdout).toBe("well\n");
});
