// Enough of HCL 1, which includes JSON, to find a string in Nomad's settings and its place in the file.

export interface Attribute {
  /** With the names and labels of the blocks around it: `client.cni_path`, `plugin.docker.config.endpoint`. */
  name: string;
  /** Null for a block. */
  value: string | null;
  /** Of a value with its quotes, or of a block's opening brace. */
  start: number;
  end: number;
}

const COMMENT = /#.*|\/\/.*|\/\*[\s\S]*?\*\//;
const HEREDOC = /<<-?(?<marker>\w+)\r?\n[\s\S]*?^\s*\k<marker>\r?$/;
const STRING = /"(?:[^"\\]|\\.)*"/;
const TOKEN = new RegExp([COMMENT, HEREDOC, STRING, /[\w.-]+|[{}[\]=:]/].map(({ source }) => source).join("|"), "gm");

export function attributesIn(text: string): Attribute[] {
  const found: Attribute[] = [];
  /** The names that led into each open block or list. */
  const open: { names: string[]; isList: boolean }[] = [];
  let names: string[] = [];
  let isValueNext = false;
  for (const { 0: token, index: start } of text.matchAll(TOKEN)) {
    if (/^[#/]/.test(token)) continue;
    const name = [...open.flatMap((each) => each.names), ...names].join(".");
    const end = start + token.length;
    const word = token.startsWith('"') ? token.slice(1, -1).replace(/\\(.)/g, "$1") : token;
    if (token === "=" || token === ":") {
      isValueNext = true;
      continue;
    }
    if (token === "{") found.push({ name, value: null, start, end });
    if (token === "{" || token === "[") open.push({ names, isList: token === "[" });
    else if (token === "}" || token === "]") open.pop();
    else if (isValueNext) found.push({ name, value: word, start, end });
    else if (!open.at(-1)?.isList) {
      names.push(word);
      continue;
    }
    [names, isValueNext] = [[], false];
  }
  return found;
}
