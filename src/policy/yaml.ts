import { type Alias, isAlias, isMap, isScalar, isSeq, LineCounter, parseDocument, type YAMLError } from "yaml";

// Turns a policy's text into values that know their line. Every scalar stays text: `1.10` and `no` are names here.

export type Value = { line: number } & (
  | { kind: "nothing" }
  | { kind: "text"; text: string }
  | { kind: "list"; items: Value[] }
  | { kind: "map"; entries: Entry[] }
);

export interface Entry {
  key: string;
  line: number;
  value: Value;
}

/** Something that the author must change. The message says what, and how. */
export class MistakeError extends Error {
  constructor(
    readonly line: number | null,
    message: string,
  ) {
    super(message);
  }
}

/** A Nomad Variable holds no more. */
export const MAX_POLICY_BYTES = 64 * 1024;
/** More than that many bytes can spell out, so only aliases reach it. */
const MAX_VALUES = 40_000;
/** The deepest value of a policy, a job in a peer's list, is at 6. */
const MAX_DEPTH = 16;

const FENCE = "this is a Markdown code fence, which is no part of a policy: delete both fence lines";

const FIXES: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "YAML does not allow a tab as indentation: use spaces",
  MULTIPLE_DOCS: "a second document starts here: a policy is one document, so give each its own file",
  BAD_ALIAS: 'a bare * starts an alias in YAML: put it in quotes, as "*"',
  BLOCK_AS_IMPLICIT_KEY: "this is not valid YAML: check the indentation, and that each key has a line of its own",
};

/** Without the byte order mark and the line ends that some editors save. */
export function withPlainLines(text: string): string {
  return text.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
}

export function readYaml(source: string): Value {
  if (Buffer.byteLength(source) > MAX_POLICY_BYTES) {
    throw new MistakeError(null, "the policy is over 64 KiB, which is all that a Variable holds: split it in two");
  }
  if (source.includes("\0"))
    throw new MistakeError(null, "this is not UTF-8 text, and may be UTF-16: save it as UTF-8");
  // Text that was copied from a web page often has no-break spaces, and invisible ones.
  const text = withPlainLines(source)
    .replace(/[\uFEFF\u200B]/g, "")
    .replaceAll("\u00A0", " ");
  const lines = new LineCounter();
  const options = { schema: "failsafe", lineCounter: lines, prettyErrors: false, uniqueKeys: false } as const;
  const document = parseDocument(text, options);
  const lineAt = (offset: number): number => lines.linePos(offset).line;
  const [error] = [...document.errors, ...document.warnings];
  if (error !== undefined) {
    const fence = text.split("\n").findIndex((line) => /^\s*(```|~~~)/.test(line));
    if (fence >= 0) throw new MistakeError(fence + 1, FENCE);
    // The parser notices an open bracket or quote only where the text ends.
    const line = lineAt(Math.min(error.pos[0], Math.max(0, text.trimEnd().length - 1)));
    throw new MistakeError(line, FIXES[error.code] ?? `this is not valid YAML: ${error.message}`);
  }
  return new Reader(lineAt).read(document.contents, 1, 0);
}

class Reader {
  readonly #lineAt: (offset: number) => number;
  /** What each anchor stands for, and how many values that is. */
  readonly #anchors = new Map<string, { value: Value; size: number }>();
  #size = 0;

  constructor(lineAt: (offset: number) => number) {
    this.#lineAt = lineAt;
  }

  /** `nearLine` is for a value that is left out, and so has no line of its own. */
  read(node: unknown, nearLine: number, depth: number): Value {
    if (!isAlias(node) && !isScalar(node) && !isSeq(node) && !isMap(node)) return { kind: "nothing", line: nearLine };
    const line = this.#lineAt(node.range?.[0] ?? 0);
    if (depth > MAX_DEPTH)
      throw new MistakeError(line, "this is nested far deeper than any policy: check the brackets");
    if (isAlias(node)) return this.#expand(node, line);

    const sizeBefore = this.#size++;
    let value: Value;
    if (isSeq(node)) value = { kind: "list", line, items: node.items.map((item) => this.read(item, line, depth + 1)) };
    else if (isMap(node)) value = { kind: "map", line, entries: this.#entries(node.items, line, depth + 1) };
    else if (node.type === "PLAIN" && /^(|~|null)$/i.test(String(node.value)))
      value = { kind: "nothing", line: nearLine };
    else value = { kind: "text", line, text: String(node.value) };
    if (node.anchor !== undefined) this.#anchors.set(node.anchor, { value, size: this.#size - sizeBefore });
    return value;
  }

  #expand({ source }: Alias, line: number): Value {
    const anchor = this.#anchors.get(source);
    if (anchor === undefined) {
      throw new MistakeError(line, `no anchor &${source} comes before this alias: for a pattern, write "*${source}"`);
    }
    this.#size += anchor.size;
    if (this.#size > MAX_VALUES) {
      throw new MistakeError(line, `the aliases expand to over ${MAX_VALUES} values: write out what is meant`);
    }
    return anchor.value;
  }

  #entries(pairs: { key: unknown; value: unknown }[], mapLine: number, depth: number): Entry[] {
    const entries = new Map<string, Entry>();
    for (const pair of pairs) {
      const key = this.read(pair.key, mapLine, depth);
      if (key.kind !== "text") throw new MistakeError(key.line, "a key must be a word: check the brackets and commas");
      const { text, line } = key;
      const first = entries.get(text);
      if (first !== undefined) {
        throw new MistakeError(line, `\`${text}\` is already given on line ${first.line}: merge the two into one list`);
      }
      entries.set(text, { key: text, line, value: this.read(pair.value, line, depth) });
    }
    return [...entries.values()];
  }
}
