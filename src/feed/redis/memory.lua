-- How much memory Redis uses, in bytes.
-- KEYS: any key of the feed, which leads a cluster to the right node
return tonumber(string.match(redis.call("INFO", "memory"), "used_memory:(%d+)"))
