import { expect, test } from "vitest";
import { attributesIn } from "../../src/install/hcl.ts";

const valuesIn = (text) =>
  Object.fromEntries(attributesIn(text).flatMap(({ name, value }) => (value === null ? [] : [[name, value]])));
const EXPECTED = { data_dir: "/srv/no#mad", "client.cni_path": "/a:/b", "plugin.docker.config.endpoint": "unix:///d" };

test.each([
  [
    "HCL",
    `data_dir = "/srv/no#mad" # data_dir = "/old"
     // client { cni_path = "/old" }
     client { servers = ["a", "b"]
       /* cni_path = "/old"
       } */ cni_path = "/a:/b" }
     plugin "docker" { config = { endpoint = "unix:///d" } }`,
  ],
  [
    "HCL from Windows",
    '\ufeffdata_dir="/srv/no#mad"\r\nclient {\r\n"cni_path" = "/a:/b"\r\n}\r\nplugin "docker" {config{endpoint="unix:///d"}}',
  ],
  [
    "JSON",
    '{"data_dir": "/srv/no#mad", "client": {"servers": ["a"], "cni_path": "/a:/b"}, "plugin": {"docker": {"config": {"endpoint": "unix:\\/\\/\\/d"}}}}',
  ],
  [
    "JSON with its blocks in lists",
    '{"client": [{"cni_path": "/a:/b"}], "plugin": [{"docker": [{"config": [{"endpoint": "unix:///d"}]}]}], "data_dir": "/srv/no#mad"}',
  ],
])("Nomad's settings are found in %s", (_, text) => expect(valuesIn(text)).toEqual(EXPECTED));

test("a heredoc's text is no setting, and a value's place is exact", () => {
  const text = 'note = <<-EOT\n  data_dir = "/no" {\n  EOT\ndata_dir = "/yes"';
  const found = attributesIn(text).filter(({ name }) => name === "data_dir");
  expect(found.map(({ start, end }) => text.slice(start, end))).toEqual(['"/yes"']);
});
