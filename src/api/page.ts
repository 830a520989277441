import { readFileSync } from "node:fs";
import type { FastifyInstance } from "fastify";

const FILES = [
  { route: "/", file: "index.html", type: "text/html" },
  { route: "/page/style.css", file: "style.css", type: "text/css" },
  { route: "/page/feed.js", file: "feed.js", type: "text/javascript" },
  { route: "/page/view.js", file: "view.js", type: "text/javascript" },
];

/** The page shows names that anyone with a job can choose, and holds the token. Trusted types forbid text as markup. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join("; ");

/** The web page. Its files tell nothing about the cluster: it asks for the token itself. */
export function pageRoutes(app: FastifyInstance): void {
  for (const { route, file, type } of FILES) {
    const content = readFileSync(new URL(`page/${file}`, import.meta.url));
    app.get(route, { config: { open: true }, schema: { hide: true } }, async (_, reply) =>
      reply
        .type(`${type}; charset=utf-8`)
        .headers({
          "content-security-policy": POLICY,
          "x-content-type-options": "nosniff",
          "referrer-policy": "no-referrer",
          "cache-control": "no-cache",
        })
        .send(content),
    );
  }
}
