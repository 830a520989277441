import { readFileSync } from "node:fs";
import type { FastifyInstance } from "fastify";
import { searchRoute } from "./search.ts";

const FILES = [
  { route: "/", file: "index.html", type: "text/html" },
  { route: "/page/style.css", file: "style.css", type: "text/css" },
  { route: "/page/views.css", file: "views.css", type: "text/css" },
  // `npm run build:page` writes this from page/*.ts.
  { route: "/page/bundle.js", file: "bundle.js", type: "text/javascript" },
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

/** The web page and its search. Its files tell nothing about the cluster: it asks for the token itself. */
export function pageRoutes(app: FastifyInstance): void {
  searchRoute(app);
  for (const { route, file, type } of FILES) {
    app.get(route, { config: { open: true }, schema: { hide: true } }, async (_, reply) =>
      reply
        .type(`${type}; charset=utf-8`)
        .headers({
          "content-security-policy": POLICY,
          "x-content-type-options": "nosniff",
          "referrer-policy": "no-referrer",
          "cache-control": "no-cache",
        })
        .send(readFileSync(new URL(`../page/${file}`, import.meta.url))),
    );
  }
}
