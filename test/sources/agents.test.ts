import { once } from "node:events";
import { createServer } from "node:http";
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { AgentSource } from "../../src/sources/agents/source.ts";
import { until } from "../lab/until.ts";
import { NODE } from "../model/samples.ts";

// The stand-in for the agent ends each wait when it is told to. A real one would take up to 20 s over each.

const REPORT = { index: 7, probes: [], allocations: [] };

async function follow() {
  const waiting = [];
  const server = createServer((_, response) => waiting.push(response)).listen(0, "127.0.0.1");
  await once(server, "listening");
  const heard = [];
  const source = new AgentSource(
    { urlTemplate: `http://127.0.0.1:${server.address().port}`, token: undefined },
    { reported: (_, { unreadable }) => heard.push(unreadable ?? "report"), failed: () => heard.push("failed") },
    { log: pino({ enabled: false }), statusChanged() {} },
  );
  const stop = new AbortController();
  const running = source.run(stop.signal);
  onTestFinished(async () => {
    stop.abort();
    await running;
    server.close();
  });
  source.setNodes([{ node: NODE, down: false, version: 1 }]);

  /** Gives what the sink heard because of this answer. */
  async function answer(body, status = 200) {
    (await until(() => waiting.shift())).writeHead(status).end(JSON.stringify(body));
    await until(() => waiting.length);
    return heard.splice(0);
  }
  return { source, answer };
}

test("an answer is passed over only if it is the same as the last, whatever its index says", async () => {
  const { answer } = await follow();
  expect(await answer(REPORT)).toEqual(["report"]);
  expect(await answer(REPORT)).toEqual([]);
  expect(await answer({ ...REPORT, unreadable: ["a"] })).toEqual([["a"]]);
});

test("the same answer is delivered again once Nomad has had news of the node", async () => {
  const { source, answer } = await follow();
  await answer(REPORT);
  source.look(NODE.id);
  expect(await answer(REPORT)).toEqual(["report"]);
  expect(await answer(REPORT)).toEqual([]);
});

test("the same answer ends a failure", async () => {
  const { source, answer } = await follow();
  await answer(REPORT);
  expect(await answer("broken", 500)).toEqual(["failed"]);
  expect(await answer(REPORT)).toEqual(["report"]);
  expect(source.monitor.status().state).toBe("ok");
});
