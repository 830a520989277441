import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import * as library from "../../src/client/index.ts";
import { served } from "../api/served.ts";

// What a release has published keeps working in every later one. When one of these fails because you have added
// something, add it to the committed file too. Never take anything out of those files.

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
const promised = JSON.parse(read("public.json"));

test("the service describes its routes as docs/openapi.json does", async () => {
  const { get } = await served();
  expect((await get("/openapi.json")).body).toEqual(JSON.parse(read("../../docs/openapi.json")));
});

test("the library exports the promised names", () => {
  const types = [...read("../../src/client/index.ts").matchAll(/^export type \{(.*?)\}/gms)];
  expect(Object.keys(library).sort()).toEqual(promised.values);
  expect(types.flatMap(([, names]) => names.match(/\w+/g)).sort()).toEqual(promised.types);
});
