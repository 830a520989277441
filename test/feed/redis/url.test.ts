import fc from "fast-check";
import { expect, test } from "vitest";
import { parseRedisUrl } from "../../../src/feed/redis/url.ts";

const FUZZ = { seed: 4656, numRuns: 1_000 };

const at = (host: string, port = 6379) => ({ host, port });
const socket = { hosts: [], socketPath: "/run/redis.sock" };
const sentinel = { mode: "sentinel", hosts: [at("a", 26379)], name: "main" };

test.each([
  ["redis", {}],
  [" REDIS://redis:6379/\r\n", {}],
  ["redis:7000", { hosts: [at("redis", 7000)] }],
  ["redis://[::1]:7000/3", { hosts: [at("::1", 7000)], db: 3 }],
  ["redis://redis?db=3", { db: 3 }],
  ["rediss://redis", { tls: {} }],
  ["redis://:word@redis", { password: "word" }],
  ["redis://word@redis", { password: "word" }],
  ["redis://me:a%40b@redis", { username: "me", password: "a@b" }],
  ["redis://me:a@b/c?d#e+f:g%@redis", { username: "me", password: "a@b/c?d#e+f:g%" }],
  ["unix:///run/redis.sock", socket],
  ["/run/redis.sock", socket],
  ["redis+unix://me:word@/run/redis.sock?db=2", { ...socket, username: "me", password: "word", db: 2 }],
  ["redis+sentinel://a, b:5000/main/1", { ...sentinel, hosts: [at("a", 26379), at("b", 5000)], db: 1 }],
  [
    "rediss+sentinel://:word@a/main?sentinelUsername=me&sentinelPassword=x+y@z/0=",
    { ...sentinel, password: "word", sentinelUsername: "me", sentinelPassword: "x+y@z/0=", tls: {} },
  ],
  ["redis+cluster://a,b:7001", { mode: "cluster", hosts: [at("a"), at("b", 7001)] }],
])("%j", (text, expected) => {
  expect(parseRedisUrl(text)).toEqual({ mode: "standalone", hosts: [at("redis")], db: 0, ...expected });
});

test.each([
  ["", "write it as redis://HOST:6379"],
  ["6379", "write it as redis://HOST:6379"],
  ["redis://", "write it as redis://HOST:6379"],
  ["redis:/:word@redis", "write it as redis://HOST:6379"],
  ["tls://me:word@redis", "rediss://HOST:6379"],
  ['"rediss://:word@redis"', "write it as redis://HOST:6379"],
  ["unix://run/redis.sock", "unix:///PATH"],
  ["redis://::1:6379", "IPv6 in brackets"],
  ["redis://redis:0", "write it as redis://HOST:6379"],
  ["redis://redis:65536", "write it as redis://HOST:6379"],
  ["redis://a,b", "several hosts need redis+sentinel:// or redis+cluster://"],
  ["redis://redis/main", "one database number"],
  ["redis://redis/1?db=2", "one database number"],
  ["redis+cluster://a/1", "0 in a cluster"],
  ["redis+sentinel://a", "name the primary"],
  ["redis://redis?tls=true", "its only parameters are: db"],
  ["redis://redis?sentinelPassword=word", "its only parameters are: db"],
  ["unix:///run/redis.sock?password=word", "its only parameters are: db"],
])("%j is refused", (text, fix) => {
  expect(() => parseRedisUrl(text)).toThrow(fix);
});

test("any escaped passwords come back as they were", () => {
  const word = fc.string({ unit: "grapheme", minLength: 1 });
  fc.assert(
    fc.property(word, word, word, (username, password, sentinelPassword) => {
      const [u, p, s] = [username, password, sentinelPassword].map(encodeURIComponent);
      const expected = { ...sentinel, db: 0, username, password, sentinelPassword };
      expect(parseRedisUrl(`redis+sentinel://${u}:${p}@a/main?sentinelPassword=${s}`)).toEqual(expected);
    }),
    FUZZ,
  );
});

test("a password that is not escaped never ends up in the address", () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."a1@:/?#&=+,[] "), minLength: 1 }), (password) => {
      expect(parseRedisUrl(`redis://:${password}@redis/2`)).toMatchObject({ hosts: [at("redis")], db: 2, password });
    }),
    FUZZ,
  );
});

test("any text is a place to connect to, or is refused without being repeated", () => {
  const pieces = ["redis://", "rediss+sentinel://", "unix://", "SECRET", "?db=", "::1", ...":/@,[]%?&1 \n"];
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 6 }), (text) => {
      let target;
      try {
        target = parseRedisUrl(text);
      } catch (error) {
        return void expect(error.message).toMatch(/^REDIS_URL is not usable: (?!.*SECRET).*$/);
      }
      expect(target.socketPath ?? target.hosts[0].host).toMatch(/^(\/.+|[\w.:-]+)$/);
    }),
    FUZZ,
  );
});
