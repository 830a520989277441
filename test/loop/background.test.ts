import { setImmediate } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";

let aheadOfBackground, backgroundTurn, inBackground;

beforeEach(async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  vi.resetModules();
  ({ aheadOfBackground, backgroundTurn, inBackground } = await import("../../src/loop/background.ts"));
});
afterEach(() => vi.useRealTimers());

async function rounds(count) {
  for (let n = 0; n < count; n++) await setImmediate();
}

/** Asks for a turn. The result says whether it has come. */
function ask() {
  const turn = { came: false };
  void backgroundTurn().then(() => {
    turn.came = true;
  });
  return turn;
}

/** Begins urgent work, and gives the function that ends it. */
function begin() {
  let end;
  const done = aheadOfBackground(
    () =>
      new Promise((resolve) => {
        end = resolve;
      }),
  );
  return () => {
    end();
    return done;
  };
}

test("each round of the event loop has one slice, however many wait, and they alternate", async () => {
  let [done, running] = ["", true];
  const counting = (async () => {
    for (; running; await setImmediate()) done += "|";
  })();
  const work = async (name) => {
    for (let n = 0; n < 2; n++) {
      await backgroundTurn();
      done += name;
    }
  };
  await Promise.all(["a", "b", "c"].map(work));
  running = false;
  await counting;
  expect(done).toMatch(/^\|+a\|b\|c\|a\|b\|c\|?$/);
});

test("a slice waits while a change goes out, even one that asked before", async () => {
  const turn = ask();
  await Promise.resolve();
  const end = begin();
  await rounds(5);
  expect(turn.came).toBe(false);
  await end();
  await rounds(3);
  expect(turn.came).toBe(true);
});

test("a commit that hangs holds nothing up for long", async () => {
  begin();
  const turn = ask();
  vi.advanceTimersByTime(10);
  await rounds(3);
  expect(turn.came).toBe(true);
});

test("a commit that fails gives its error, and holds nothing up", async () => {
  await expect(aheadOfBackground(() => Promise.reject(new Error("refused")))).rejects.toThrow("refused");
  const turn = ask();
  await rounds(3);
  expect(turn.came).toBe(true);
});

test("changes that never stop leave the background half of the time", async () => {
  const came = [];
  for (let n = 0; n < 6; n++) {
    const end = begin();
    const turn = ask();
    await rounds(5);
    came.push(turn.came);
    vi.advanceTimersByTime(4);
    await end();
  }
  expect(came).toEqual([false, true, false, true, false, true]);
});

test("only an answer's first chunk passes a change", async () => {
  const end = begin();
  const read = [];
  const reading = (async () => {
    for await (const chunk of inBackground(["a", "b", "c"])) read.push(chunk);
  })();
  await rounds(5);
  expect(read).toEqual(["a"]);
  await end();
  await reading;
  expect(read).toEqual(["a", "b", "c"]);
});
