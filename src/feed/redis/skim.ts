/** Every release writes a batch's events last, and begins each with its type and ID. No text can hold a bare quote. */
const EVENTS_START = '"events":[';
const BETWEEN_EVENTS = /,(?=\{"type":"\w+","id":")/;

/** The batch with only the events in which one of the texts occurs. Parsing is most of the cost of reading the log. */
export function onlyMentioning(json: string, texts: string[]): string {
  const at = json.indexOf(EVENTS_START);
  if (at < 0 || !json.endsWith("]}")) return json;
  const start = at + EVENTS_START.length;
  const wanted = texts.map((text) => JSON.stringify(text).slice(1, -1));
  const events = json.slice(start, -"]}".length).split(BETWEEN_EVENTS);
  return `${json.slice(0, start)}${events.filter((event) => wanted.some((text) => event.includes(text))).join()}]}`;
}
