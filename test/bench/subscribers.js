// Subscribes COUNT times to CHANNEL, and says "done" once each subscriber has parsed EVENTS events.
import { Redis } from "ioredis";

const [url, channel, count, events] = process.argv.slice(2);
let missing = Number(count) * Number(events);
for (let n = 0; n < Number(count); n++) {
  const subscriber = new Redis(url).on("message", (_, text) => {
    missing -= JSON.parse(text).events.length;
    if (missing === 0) console.log("done");
  });
  await subscriber.subscribe(channel);
}
