import { maxHeaderSize, STATUS_CODES } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest } from "fastify";
import type { Logger } from "pino";
import type { z } from "zod";
import { bracketed, isLoopback } from "../model/ip.ts";
import { ConfigError, describeError } from "../util/errors.ts";
import { HttpError } from "./errors.ts";
import { basicAsBearer, isFromAgent, onlyForAgents, requireBearer, requireLoopbackHost } from "./guard.ts";
import { endReplacedTokens } from "./rotation.ts";
import type { Token } from "./token.ts";

export interface ServerOptions {
  host: string;
  port: number;
  token: Token | undefined;
  /** The service's secret with its agents. It opens the routes for agents, which nothing else then does, and no other. */
  agentToken?: Token | undefined;
  /** PEM text. With `clientCa`, every client must show a certificate that it signed. */
  tls: { cert: string; key: string; clientCa: string | undefined } | undefined;
  /** False is `--no-auth`: the operator accepts an open listener. */
  auth: boolean;
  /** The routes come with a hook that checks every caller, for `token` among others. */
  checksCallers?: boolean;
}

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route tells nothing about the cluster, so it needs no token. */
    open?: boolean;
    /** The route is for agents. See `ServerOptions.agentToken`. */
    agents?: boolean;
    /** The token may come as a Basic password, which is all that some appliances can send. */
    basicAuth?: boolean;
  }
  interface FastifyRequest {
    /** It shows the agents' token. */
    fromAgent: boolean;
  }
}

/** How long the answers to parked queries get to drain at shutdown, before their connections are cut. */
const DRAIN_MS = 1_000;
/** An answer holds on to the records that it lists, so a reader that takes none of it for this long is cut off. */
const STALLED_MS = 30_000;

/** Whether anyone is let in, though `--no-auth` is not given. Throws unless that is on loopback alone. */
export function checkListener({ host, auth, checksCallers, token, tls }: ServerOptions): { unguarded: boolean } {
  const unguarded = auth && !checksCallers && token === undefined && tls?.clientCa === undefined;
  if (unguarded && !isLoopback(host)) {
    throw new ConfigError(
      `--listen ${bracketed(host)} is reachable beyond loopback: set ALLOCWATCH_TOKEN or --tls-client-ca, or pass --no-auth`,
    );
  }
  return { unguarded };
}

/** A server with our auth, TLS and error format. Routes give zod schemas; a response schema only documents. */
export function createServer(options: ServerOptions, log: Logger): FastifyInstance {
  const { token, agentToken, tls, checksCallers } = options;
  const { unguarded } = checkListener(options);

  const fail = (error: FastifyError | HttpError, request: FastifyRequest, reply: FastifyReply): void => {
    const { status, code, message, details } = asHttpError(error);
    if (status === 500) log.error({ err: error }, "a request failed");
    // Some clients send their password only once they have been asked for it.
    if (status === 401)
      reply.header("www-authenticate", request.routeOptions.config.basicAuth ? 'Basic realm="allocwatch"' : "Bearer");
    if (status === 429 || status === 503) reply.header("retry-after", "1");
    reply
      .code(status)
      .type("application/json")
      .send({ error: { code, message, ...details } });
  };
  const app = Fastify({
    https: tls ? { cert: tls.cert, key: tls.key, ca: tls.clientCa, requestCert: tls.clientCa !== undefined } : null,
    requestTimeout: 30_000,
    return503OnClosing: false,
    frameworkErrors: fail,
    clientErrorHandler: refuseUnreadable,
  }) as unknown as FastifyInstance;

  app.setErrorHandler(fail);
  app.setNotFoundHandler((request) => {
    throw new HttpError(404, "no_route", `there is no ${request.method} ${request.url.split("?", 1)[0]}`);
  });
  app.setValidatorCompiler<z.ZodType>(({ schema }) => (input) => {
    const result = schema.safeParse(input);
    return result.success ? { value: result.data } : { error: badParameter(result.error) };
  });
  app.setSerializerCompiler(() => JSON.stringify);
  app.decorateRequest("fromAgent", false);
  app.addHook("onRequest", async (request) => {
    const { headers } = request;
    const { open, agents, basicAuth } = request.routeOptions.config;
    if (unguarded) requireLoopbackHost(headers);
    if (open) return;
    if (basicAuth) basicAsBearer(headers);
    request.fromAgent = agentToken !== undefined && isFromAgent(headers, agentToken, token);
    if (agents && agentToken !== undefined) {
      if (!request.fromAgent) throw onlyForAgents(headers);
    } else if (request.fromAgent && (token !== undefined || checksCallers)) {
      throw new HttpError(403, "agent_token", "this is the agents' token, which opens only the agents' routes");
    } else if (token !== undefined && !checksCallers) requireBearer(headers, token);
  });
  app.addHook("onSend", (_request, reply, _payload, done) => {
    reply.raw.setTimeout(STALLED_MS);
    done();
  });
  app.get("/healthz", { config: { open: true } }, async () => "ok\n");
  return app;
}

/** Answers, in our format, what Node's parser gave up on. */
function refuseUnreadable(error: Error & { code?: string }, socket: Socket): void {
  const [status, code, message] =
    error.code === "HPE_HEADER_OVERFLOW"
      ? [431, "request_too_large", `the URL and headers are over ${maxHeaderSize} bytes: use fewer selectors, or *`]
      : [error.code === "ERR_HTTP_REQUEST_TIMEOUT" ? 408 : 400, "bad_request", "this is not a whole HTTP request"];
  const body = JSON.stringify({ error: { code, message } });
  const head = `content-type: application/json\r\ncontent-length: ${body.length}\r\nconnection: close`;
  if (socket.writable) socket.write(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${head}\r\n\r\n${body}`);
  socket.destroy();
}

function badParameter({ issues }: z.ZodError): HttpError {
  const issue = issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0];
  if (issue?.path.length === 0 && issue.code === "invalid_type") {
    return new HttpError(400, "bad_parameter", "the body must be a JSON object, sent as application/json");
  }
  return issue?.code === "unrecognized_keys"
    ? new HttpError(400, "unknown_parameter", `unknown parameter ${JSON.stringify(issue.keys[0])}`)
    : new HttpError(400, "bad_parameter", `${String(issue?.path[0])} ${issue?.message}`);
}

function asHttpError(error: FastifyError | HttpError): HttpError {
  if (error instanceof HttpError) return error;
  const status = error.statusCode ?? 500;
  return status < 500
    ? new HttpError(status, "bad_request", error.message)
    : new HttpError(500, "internal", "something failed here; see the server's log");
}

/** Serves until the signal aborts. Parked queries must end on the same signal, so that they are answered first. */
export async function listen(
  app: FastifyInstance,
  { host, port, tls, token, agentToken }: ServerOptions,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  try {
    await app.listen({ host, port, backlog: 8192 });
  } catch (error) {
    throw new ConfigError(`cannot listen on ${bracketed(host)}:${port} (${describeError(error)}): change --listen`);
  }
  const url = `${tls ? "https" : "http"}://${bracketed(host)}:${(app.server.address() as AddressInfo).port}`;
  log.info({ url }, "listening");
  await endReplacedTokens(app.server, [token ?? [], agentToken ?? []].flat(), signal);

  // close() alone would wait for every kept-alive connection.
  const closeIdle = setInterval(() => app.server.closeIdleConnections(), 20);
  const closeAll = setTimeout(() => app.server.closeAllConnections(), DRAIN_MS);
  await app.close();
  clearInterval(closeIdle);
  clearTimeout(closeAll);
}
