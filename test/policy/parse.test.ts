import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parsePolicy } from "../../src/policy/parse.ts";
import { resolvePorts } from "../../src/protocol/ports.ts";
import { SEEDED } from "../model/samples.ts";
import { DB_POLICY } from "./samples.ts";

const CONTEXT = {
  namespace: "shop",
  name: "db",
  publishes: (key) => key !== "secret",
  operatorNamespace: "allocwatch",
};
const parse = (text) => {
  const { policy, mistakes } = parsePolicy(text, CONTEXT);
  return { policy, mistakes };
};
const withRule = (rule) => `select: { job: db }\ningress:\n  - ${rule}\n`;
const withPort = (port) => withRule(`from: [{ job: api }]\n    ports: [${port}]`);
const withPeer = (peer) => withRule(`from:\n      - ${peer}`);

const WHOLE = `select: { job: db }
ingress:
  - from:
      - { job: [report, api] }
      - { namespace: monitoring, meta.role: scraper }
      - { cidr: 10.9.0.0/16, except: [10.9.9.0/24] }
    ports: [5432, metrics, 8000-8100, 53/udp, icmp]
egress:
  - to: [{ job: backup }]
mode: audit
maxStale: 1m
`;

test("reads every part of the format", () => {
  expect(parse(WHOLE)).toEqual({
    mistakes: [],
    policy: {
      namespace: "shop",
      name: "db",
      select: { namespace: ["shop"], job: ["db"] },
      ingress: [
        {
          line: 3,
          selectors: [
            { namespace: ["shop"], job: ["api", "report"] },
            { namespace: ["monitoring"], meta: { role: ["scraper"] } },
          ],
          ranges: [{ cidr: "10.9.0.0/16", except: ["10.9.9.0/24"] }],
          ports: [
            { protocol: "tcp", from: 5432, to: 5432 },
            { protocol: "tcp", label: "metrics", line: 7 },
            { protocol: "tcp", from: 8000, to: 8100 },
            { protocol: "udp", from: 53, to: 53 },
            { protocol: "icmp" },
          ],
        },
      ],
      egress: [{ line: 9, selectors: [{ namespace: ["shop"], job: ["backup"] }], ranges: [], ports: null }],
      mode: "audit",
      maxStaleMs: 60_000,
    },
  });
});

test("a direction that is left out is open, and an empty one is closed", () => {
  expect(parse("select: {}\ningress: []").policy).toMatchObject({ ingress: [], egress: null, mode: "enforce" });
});

describe("as people save and type it, it is the same policy", () => {
  const withoutLines = (policy) => JSON.stringify(policy, (key, value) => (key === "line" ? undefined : value));

  test.each([
    ["CRLF", WHOLE.replaceAll("\n", "\r\n")],
    ["CR", WHOLE.replaceAll("\n", "\r")],
    ["a BOM", `\uFEFF${WHOLE}`],
    ["no-break spaces", WHOLE.replaceAll(" ", "\u00A0")],
    ["trailing spaces", WHOLE.replaceAll("\n", "  \n")],
    ["indented as a whole, as in a heredoc", WHOLE.replace(/^/gm, "    ")],
  ])("%s, down to its lines", (_, text) => expect(parse(text)).toEqual(parse(WHOLE)));

  test.each([
    ["JSON", '{"select":{"job":"db"},"ingress":[{"from":[{"job":"api"}],"ports":[5432]}]}'],
    [
      "JSON with tabs",
      JSON.stringify({ select: { job: "db" }, ingress: [{ from: [{ job: "api" }], ports: ["5432"] }] }, null, "\t"),
    ],
    ["document markers", `---\n${DB_POLICY}...\n`],
    ["single values for lists", "select: { job: [db] }\ningress:\n  from: { job: api }\n  ports: 5432/TCP"],
  ])("%s", (_, text) => expect(withoutLines(parse(text).policy)).toBe(withoutLines(parse(DB_POLICY).policy)));

  test("an alias stands for its anchor", () => {
    const { policy } = parse("select: {}\ningress:\n  - from: &web [{ job: web }]\negress:\n  - to: *web");
    expect(policy.egress[0].selectors).toEqual([{ namespace: ["shop"], job: ["web"] }]);
  });

  test("values that YAML would take for numbers or booleans stay text", () => {
    const { policy } = parse("select: { meta.version: 1.10, meta.public: no, job: 007 }\ningress: []");
    expect(policy.select).toEqual({ namespace: ["shop"], job: ["007"], meta: { public: ["no"], version: ["1.10"] } });
  });

  test.each([
    ["10.9.0.7", "10.9.0.7/32"],
    ["FD00:0:0::/64", "fd00::/64"],
    ['"::/0"', "::/0"],
    ['"::ffff:10.9.0.0/112"', "10.9.0.0/16"],
  ])("the range %s is %s", (typed, cidr) => {
    expect(parse(withPeer(`cidr: ${typed}`)).policy.ingress[0].ranges).toEqual([{ cidr, except: [] }]);
  });
});

const BOMB = `select: {}\ningress: &a0 [x, x, x, x, x, x, x, x, x]\n${Array.from(
  { length: 9 },
  (_, n) => `k${n}: &a${n + 1} [${Array(9).fill(`*a${n}`).join(", ")}]`,
).join("\n")}`;

test.each([
  ["a misspelled key", DB_POLICY.replace("ingress", "ingres"), 2, "did you mean `ingress`?"],
  ["a misspelled `ports`, which would allow all", DB_POLICY.replace("ports", "prots"), 4, "did you mean `ports`?"],
  ["a misspelled selector key, which would match all", withPeer("jobs: api"), 4, "did you mean `job`?"],
  ["a key in another case", `${DB_POLICY}maxstale: 1m`, 5, "did you mean `maxStale`?"],
  ["a misspelled meta", withPeer("mtea.role: x"), 4, "did you mean `meta.role`?"],
  ["nested meta", withPeer("meta: { role: x }"), 4, "`meta.role: scraper`"],
  ["an unpublished meta key", withPeer("meta.secret: x"), 4, "serve --meta secret"],
  ["a meta key that an object would swallow", withPeer("meta.__proto__: x"), 4, "is not published"],
  ["a namespace in `select`", "select: { namespace: other }\ningress: []", 1, "governs the namespace of its Variable"],
  ["Kubernetes' format", "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy", 1, "not Kubernetes' format"],
  ["no `select`", "ingress: []", 1, "`select: {}` for all"],
  ["an empty `select`", "select:\ningress: []", 1, "or {} for all"],
  ["no direction", "select: {}", 1, "`ingress: []` lets nobody in"],
  ["an empty `ingress`", "select: {}\ningress:\n", 2, "write `ingress: []`"],
  ["a null `ingress` in JSON", '{"select": {},\n"ingress": null}', 2, "write `ingress: []`"],
  ["a missing `from`", withRule("ports: [5432]"), 3, "has no `from`, which never means everyone"],
  ["an empty rule", withRule("{}"), 3, "has no `from`"],
  ["a dash too many", withRule("from: [{ job: api }]\n  - ports: [5432]"), 4, "drop the dash"],
  ["`ports` indented as a peer's", withPeer("job: api\n        ports: [5432]"), 5, "indent it like"],
  ["`to` in ingress", withRule("to: [{ job: api }]"), 3, "under `ingress` has `from`"],
  ["an empty `from`", withRule("from: []"), 3, "`from` is empty"],
  ["an empty `ports`", withPort(""), 4, "leave it out to allow every port"],
  ["an empty peer", withRule("from:\n      -\n"), 4, "a peer is written as"],
  ["a bare name for a peer", withRule("from: [api]"), 3, "{ job: api }"],
  ["an empty job", withPeer("job:"), 4, "`job` is empty"],
  ["an empty list of jobs", withPeer("job: []"), 4, "`job` is empty"],
  ["names without brackets", withPeer("job: api, report"), 4, "write [api, report]"],
  ["names without brackets, in braces", withPeer("{ job: api, report }"), 4, "[api, report]"],
  ["no space after a colon", withPeer("{ job:api }"), 4, "`job: api`"],
  ["curly quotes", withPeer("job: “api”"), 4, "curly quotes"],
  ["a bare star", withPeer("namespace: *"), 4, 'as "*"'],
  ["a bare pattern", withPeer("job: *-api"), 4, '"*-api"'],
  ["port 0", withPort("0"), 4, "from 1 to 65535"],
  ["port 65536", withPort("65536"), 4, "from 1 to 65535"],
  ["a negative port", withPort("-1"), 4, "write 5432"],
  ["a fraction", withPort("80.5"), 4, "write 5432"],
  ["a leading zero", withPort("080"), 4, "leading zero"],
  ["a reversed range", withPort("90-80"), 4, "80-90"],
  ["iptables' range", withPort('"80:90"'), 4, "80-90"],
  ["the protocol first", withPort("udp/53"), 4, "write 53/udp"],
  ["a protocol alone", withPort("udp"), 4, "write 1-65535/udp"],
  ["another protocol", withPort("53/dccp"), 4, "tcp, udp or sctp"],
  ["ports in one text", withPort('"80, 443"'), 4, "[80, 443]"],
  ["any port", withPort("any"), 4, "leave `ports` out"],
  [
    "a label on a CIDR",
    "select: {}\negress:\n  - to: [{ cidr: 10.0.0.0/8 }]\n    ports: [http]",
    4,
    "write its number",
  ],
  ["a short address", withPeer("cidr: 10.9/16"), 4, "10.9.0.0/16"],
  ["a long prefix", withPeer("cidr: 10.9.0.0/33"), 4, "/33 is not a prefix length"],
  ["an octal-looking address", withPeer("cidr: 010.9.0.0/16"), 4, "leading zeros"],
  ["host bits", withPeer("cidr: 10.9.1.7/16"), 4, "10.9.0.0/16 for the range, or 10.9.1.7 for the host"],
  ["an exception outside", withPeer("{ cidr: 10.9.0.0/16, except: [10.8.0.0/24] }"), 4, "is not a part of"],
  ["an exception of another family", withPeer('{ cidr: 10.9.0.0/16, except: ["fd00::/64"] }'), 4, "is not a part of"],
  [
    "an exception as a peer of its own",
    withPeer("cidr: 10.9.0.0/16\n      - except: [10.9.9.0/24]"),
    5,
    "out of a `cidr` beside it",
  ],
  ["a CIDR and a job", withPeer("{ cidr: 10.9.0.0/16, job: api }"), 4, "two peers"],
  ["too many peers", withRule(`from: [${"{ job: a }, ".repeat(300)}]`), 3, "at most 256 peers"],
  ["a duplicate key", `${DB_POLICY}ingress: []`, 5, "already given on line 2"],
  ["a duplicate key in JSON", '{"select": {"job": "db",\n"job": "x"}, "ingress": []}', 2, "already given on line 1"],
  ["a misspelled mode", `${DB_POLICY}mode: adit`, 5, "write audit"],
  ["maxStale without a unit", `${DB_POLICY}maxStale: 60`, 5, "with its unit"],
  ["maxStale too short", `${DB_POLICY}maxStale: 1s`, 5, "from 5s"],
  ["a tab", "select: {}\ningress:\n\t- from: [{}]", 3, "use spaces"],
  ["an open bracket", "select: {}\ningress: [\n", 2, "not valid YAML"],
  ["two documents", `${DB_POLICY}---\n${DB_POLICY}`, 5, "its own file"],
  ["a merge key", "select: &s { job: db }\ningress:\n  - from: [{ <<: *s }]", 3, "merge key"],
  ["a tag", "select: !!js/function x\ningress: []", 1, "not valid YAML"],
  ["runaway aliases", BOMB, 6, "aliases expand"],
  ["an alias of itself", "select: &s { job: *s }\ningress: []", 1, "no anchor"],
  ["deep nesting", `select: ${"[".repeat(30_000)}${"]".repeat(30_000)}`, 1, /nested|not valid YAML/],
  ["nothing", "# to do\n", 1, "a policy has `select`"],
  ["UTF-16", Buffer.from(DB_POLICY, "utf16le").toString(), null, "save it as UTF-8"],
  ["more than a Variable holds", DB_POLICY + "#".repeat(65_536), null, "over 64 KiB"],
])("%s is refused, with the line and the fix", (_, text, line, fix) => {
  const message = typeof fix === "string" ? expect.stringContaining(fix) : expect.stringMatching(fix);
  expect(parse(text)).toEqual({ policy: null, mistakes: [{ line, message }] });
});

test("several mistakes are told at once", () => {
  const text = `${withPort("0, 70000").replace("job: db", "jbo: db")}mode: off`;
  expect(parse(text).mistakes.map(({ line }) => line)).toEqual([1, 4, 4, 5]);
});

test("whatever is cut out of a policy or typed into it, it gives a policy or a mistake", () => {
  const edit = fc.tuple(
    fc.nat(WHOLE.length),
    fc.nat(12),
    fc.string({ unit: fc.constantFrom(..."[]{}:,-*&!|>?#'\" \n\ta1") }),
  );
  fc.assert(
    fc.property(edit, ([at, cut, typed]) => {
      const { policy, mistakes } = parse(WHOLE.slice(0, at) + typed + WHOLE.slice(at + cut));
      expect(policy === null).toBe(mistakes.length > 0);
    }),
    SEEDED,
  );
});

test("ports are merged, since nftables refuses ranges that overlap", () => {
  const { ports } = parse(withPort("icmp, 90-100, http, 80-89, 95, gone, http/udp")).policy.ingress[0];
  expect(resolvePorts(ports, [{ label: "http", port: 101 }])).toEqual([
    { protocol: "tcp", from: 80, to: 101 },
    { protocol: "udp", from: 101, to: 101 },
    { protocol: "icmp" },
  ]);
});
