import { once } from "node:events";
import { connect } from "node:net";
import dnsPacket from "dns-packet";
import { expect, onTestFinished, test, vi } from "vitest";
import { answer } from "../../src/dns/answer.ts";
import { listenTcp, TCP_LIMITS } from "../../src/dns/tcp.ts";
import { until } from "../lab/until.ts";
import { instance, zoneOf } from "./zones.ts";

const framed = (id) => dnsPacket.streamEncode({ id, questions: [{ name: "shop.default.job.nomad", type: "A" }] });

async function serving(limits = {}, instances = 1) {
  const { zone } = zoneOf(Array.from({ length: instances }, (_, n) => instance(n)));
  const reply = vi.fn((packet, transport) => answer(zone, packet, transport));
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const server = await listenTcp({ host: "127.0.0.1", port: 0 }, reply, { ...TCP_LIMITS, ...limits }, stop.signal);

  /** A client, once the server has accepted it. `ids` are those of the replies that it has read. */
  async function client() {
    const socket = connect(server.address().port, "127.0.0.1").on("error", () => {});
    const [accepted] = await once(server, "connection");
    const ids = [];
    let unread = Buffer.alloc(0);
    socket.on("data", (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 2 && unread.length >= 2 + unread.readUInt16BE(0)) {
        ids.push(unread.readUInt16BE(2));
        unread = unread.subarray(2 + unread.readUInt16BE(0));
      }
    });
    async function ask(id) {
      socket.write(framed(id));
      await until(() => ids.includes(id));
    }
    return { socket, accepted, ids, ask };
  }
  return { client, reply, stop };
}

test("queries are answered in order, however they are cut, also after the client has finished sending", async () => {
  const { socket, accepted, ids } = await (await serving()).client();
  const bytes = Buffer.concat([1, 2, 3].map(framed));
  let sent = 0;
  for (const end of [1, 9, 50]) {
    socket.write(bytes.subarray(sent, end));
    sent = end;
    await until(() => accepted.bytesRead === end);
  }
  await once(socket.end(bytes.subarray(sent)), "close");
  expect(ids).toEqual([1, 2, 3]);
});

test("at the cap, the quietest connection makes room", async () => {
  const { client } = await serving({ connections: 2 });
  const [first, second] = [await client(), await client()];
  await first.ask(1);
  const third = await client();
  await until(() => second.socket.closed);
  await Promise.all([first.ask(2), third.ask(3)]);
  expect([first.ids, second.ids, third.ids]).toEqual([[1, 2], [], [3]]);
});

test("a connection that is silent, or never finishes its query, is closed", async () => {
  const { client, reply } = await serving({ idleMs: 300 });
  const [silent, slow] = [await client(), await client()];
  await until(() => {
    slow.socket.write(Buffer.of(0xff));
    return silent.socket.closed && slow.socket.closed;
  });
  expect(reply).not.toHaveBeenCalled();
});

test("a client that does not read gets no more answers made for it, and is closed", async () => {
  const { client, reply } = await serving({ idleMs: 1_000 }, 4_000);
  const { socket, accepted } = await client();
  socket.pause().write(Buffer.concat(Array(2_000).fill(framed(1))));
  await until(() => accepted.closed);
  // The kernel's buffers take some megabytes of the 128 that were asked for.
  expect(reply.mock.calls.length).toBeLessThan(500);
  socket.destroy();
});

test("what is not DNS, or a reset, ends only its own connection", async () => {
  const { client, stop } = await serving();
  const [wrong, broken, good] = [await client(), await client(), await client()];
  wrong.socket.write(Buffer.of(0, 0));
  broken.socket.write(framed(1));
  broken.socket.resetAndDestroy();
  await until(() => wrong.socket.closed && broken.accepted.closed);
  await good.ask(2);
  expect(good.ids).toEqual([2]);
  stop.abort();
  await until(() => good.socket.closed);
});
