-- Keeps one node's denials, as "<time in ms> <JSON>".
-- KEYS: the denials by node, the times by node
-- ARGV: how long they are kept in ms, the node, the time, the JSON
redis.call("HSET", KEYS[1], ARGV[2], ARGV[3] .. " " .. ARGV[4])
redis.call("HSET", KEYS[2], ARGV[2], ARGV[3])
for _, key in ipairs(KEYS) do redis.call("PEXPIRE", key, ARGV[1]) end
