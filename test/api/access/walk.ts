import { isDeepStrictEqual } from "node:util";

// Makes requests for every route from the service's own OpenAPI document, so that a new route or parameter is tried
// without anyone adding it here.

interface Input {
  name: string;
  place: "path" | "query" | "body";
  required: boolean;
}

export interface Route {
  method: string;
  path: string;
  inputs: Input[];
}

export function routesOf(document): Route[] {
  return Object.entries(document.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { parameters = [], requestBody }]) => {
      const given = requestBody?.content["application/json"].schema;
      const body = given?.$ref
        ? document.components.schemas[
            given.$ref
              .split("/")
              .at(-1)
              .replace(/Input$/, "")
          ]
        : given;
      const inputs = [
        ...parameters.map(({ name, in: place, required }) => ({ name, place, required })),
        ...Object.keys(body?.properties ?? {}).map((name) => ({
          name,
          place: "body",
          required: body.required?.includes(name),
        })),
      ];
      // The document cannot name the keys that start with `meta.`.
      if (inputs.some(({ name }) => name === "tag"))
        inputs.push({ name: "meta.role", place: "query", required: false });
      return { method: method.toUpperCase(), path, inputs };
    }),
  );
}

export async function send(url: string, { method, path, inputs }: Route, values: object, token?: string) {
  const at = (place) =>
    inputs.flatMap(({ name, place: its }) => (its === place && name in values ? [[name, values[name]]] : []));
  const filled = path.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name]));
  const response = await fetch(`${url}${filled}?${new URLSearchParams(at("query"))}`, {
    method,
    headers: {
      ...(token && { "x-nomad-token": token, authorization: `Bearer ${token}` }),
      ...(method !== "GET" && { "content-type": "application/json" }),
    },
    body: method === "GET" ? undefined : JSON.stringify(Object.fromEntries(at("body"))),
  });
  return { status: response.status, text: await response.text() };
}

export interface Planted {
  /** Text that only those who see the other namespace may be shown. */
  marks: RegExp;
  /** Names and addresses in the other namespace, each with a decoy of the same shape that is nobody's. */
  secrets: [secret: string, decoy: string][];
  /** Values with which this caller should get answers, by the input's name; `other` is for any input not named. */
  own(token: string, route: Route): Promise<Record<string, unknown>>;
}

/**
 * Asks a route with each of its inputs set to each of the caller's own values, and to each secret. `leaks` has the
 * answers that show a mark, or that differ between a secret and its decoy. `answered` counts the 200s.
 */
export async function walk(url: string, route: Route, token: string, planted: Planted) {
  const own = await planted.own(token, route);
  const always = route.inputs.filter(({ name, required }) => required || name === "wait" || name === "index");
  const base = Object.fromEntries(always.map(({ name }) => [name, own[name] ?? own.other]));
  const leaks: string[] = [];
  let answered = 0;

  async function ask(values: object, secret = "", decoy = "") {
    const { status, text } = await send(url, route, { ...base, ...values }, token);
    if (status === 200) answered++;
    // An answer may repeat what it was asked. It must then do so for the decoy too.
    const shown = secret === "" ? text : text.replaceAll(secret, decoy);
    if (planted.marks.test(shown)) leaks.push(`${JSON.stringify(values)} shows ${text.slice(0, 500)}`);
    return { status, text: shown.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z|\d{13,}|"ageSeconds":[\d.]+/g, "") };
  }

  await ask({});
  for (const { name } of route.inputs) {
    if (name in own) await ask({ [name]: own[name] });
    await Promise.all(
      planted.secrets.map(async ([secret, decoy]) => {
        const answers = [await ask({ [name]: secret }, secret, decoy), await ask({ [name]: decoy })];
        if (!isDeepStrictEqual(...answers))
          leaks.push(`${name}=${secret} is told from its decoy: ${JSON.stringify(answers)}`);
      }),
    );
  }
  return { leaks, answered };
}
