import { once } from "node:events";
import { createServer, request } from "node:http";
import { pipeline } from "node:stream";

/** Stands in front of an HTTP server and notes the path of each request. */
export async function startCountingProxy(lab, target) {
  const paths: string[] = [];
  let away = false;
  const server = createServer((incoming, outgoing) => {
    if (away) return void outgoing.destroy();
    const url = new URL(incoming.url, target);
    paths.push(url.pathname);
    const upstream = request(url, { method: incoming.method, headers: incoming.headers }, (answer) => {
      outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
      pipeline(answer, outgoing, () => {});
    });
    upstream.on("error", () => outgoing.destroy());
    outgoing.on("close", () => upstream.destroy());
    incoming.pipe(upstream);
  });
  const port = await lab.freePort();
  await once(server.listen(port, "127.0.0.1"), "listening");
  lab.onClose(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${port}`,
    count: (pattern) => paths.filter((path) => pattern.test(path)).length,
    /** While it is away, it hangs up on each new request. */
    setAway(isAway: boolean) {
      away = isAway;
    },
  };
}
