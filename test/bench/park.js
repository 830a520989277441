// Parks queries on a service, and prints a line for each that is answered: node park.js URL COUNT PATH
// `{n}` in the path is the query's number.
import { Agent, get } from "node:http";

const [url, count, path] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true });
for (let n = 0; n < Number(count); n++) {
  const query = get(url + path.replace("{n}", n), { agent }, (answer) => {
    answer.resume().on("end", () => console.log(`answered ${answer.statusCode}`));
  });
  await new Promise((resolve) => query.on("finish", resolve));
}
