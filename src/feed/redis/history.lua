-- The history's functions, for the scripts that write and search it.
--
-- The whole history is one sorted set, ordered by the members' text, so that it cannot be lost in part:
--   t<class><position> <end, or -> <id> <ip> <scope> <conflict> <the allocation, as JSON>   a holding
--   i<ip> <class><position>  and  a<id> <class><position>                                   find it by address or ID
--   j"<job>" <class><position>  and  n"<node's ID or name>" <class><position>               or by those
--   b<a `t` member>                                                                         see `fileOlder`
--   g<end> <start> <reason> [<nodes, as JSON>]                                              a gap
--   e<end> <the start of a `t` or `g` member>                                               what to forget next
--   p<id> <its head, as JSON>  and  q<id> <its body, as JSON>                               a version of a policy
--   s<since> <how many `e` members> <last serial> <the writer's progress, as JSON>          the state
-- Times are 13 digits of milliseconds. A position is a holding's start and a serial of 6 digits.
--
-- A holding of class N lasted less than 8^N minutes. So those of that class that cover a time began at most so long
-- before it, and a search reads a few members of each class however long the history is.
local LONGEST, OPEN = 7, 8

local function longestMs(class)
  return class < LONGEST and 60000 * 8 ^ class or math.huge
end

local function timeText(ms)
  return string.format("%013.0f", ms)
end

local function startingWith(key, prefix, most)
  return redis.call("ZRANGE", key, "[" .. prefix, "(" .. prefix .. "\255", "BYLEX", "LIMIT", 0, most)
end

-- The holding that an `i`, `a`, `j` or `n` member stands for.
local function holdingOf(key, member)
  return startingWith(key, "t" .. string.sub(member, -20), 1)[1]
end

-- How the `i`, `a`, `j` and `n` members of a holding start. A name stands as in its JSON, with `_` for each escape.
local function findersOf(holding)
  local id, ip, at = string.match(holding, "^%S+ %S+ (%S+) (%S+)[^[]*()")
  if not id then return {} end
  local finders = { "i" .. ip, "a" .. id }
  if string.find(holding, "\\", at, true) then holding, at = string.gsub(string.sub(holding, at), "\\.", "_"), 1 end
  local job, afterJob = string.match(holding, '^%["[^"]*","[^"]*",("[^"]*"),()', at)
  if not job then return finders end
  local parent = string.match(holding, '^"[^"]*"', afterJob)
  local node, name = string.match(holding, '^,"[^"]*",("[^"]*"),("[^"]*")', afterJob + #(parent or "null"))
  if not node then return finders end
  return { finders[1], finders[2], "j" .. job, "n" .. node, "n" .. name, parent and "j" .. parent }
end

-- Runs ZADD or ZREM for a holding and for the members that find it.
local function file(command, key, holding, finders)
  local place, args = " " .. string.sub(holding, 2, 21), {}
  local function put(member)
    if command == "ZADD" then args[#args + 1] = "0" end
    args[#args + 1] = member
  end
  put(holding)
  for _, start in ipairs(finders or findersOf(holding)) do put(start .. place) end
  redis.call(command, key, unpack(args))
end

-- Release 0.2 stored no `j` and `n` members. Each commit adds those of some holdings, and notes in `b` how far it came.
-- Searches use them once that says ALL_FILED.
local ALL_FILED = "b~"
local function fileOlder(key)
  local mark = startingWith(key, "b", 1)[1]
  if mark == ALL_FILED then return end
  local older = redis.call("ZRANGE", key, "(" .. string.sub(mark or "bt", 2), "(u", "BYLEX", "LIMIT", 0, 500)
  for _, holding in ipairs(older) do file("ZADD", key, holding) end
  redis.call("ZREM", key, mark or "")
  redis.call("ZADD", key, 0, older[500] and "b" .. older[500] or ALL_FILED)
end

local function endHolding(key, holding, nowMs)
  local position, rest = string.match(holding, "^t%d(%d+) %- (.*)")
  local fromMs = tonumber(string.sub(position, 1, 13))
  local toMs, class = math.max(fromMs, nowMs), 0
  while toMs - fromMs >= longestMs(class) do class = class + 1 end
  local start, ending, finders = string.format("t%d%s", class, position), timeText(toMs), findersOf(holding)
  file("ZREM", key, holding, finders)
  file("ZADD", key, start .. " " .. ending .. " " .. rest, finders)
  redis.call("ZADD", key, "0", "e" .. ending .. " " .. start)
end

-- `held` lists "<ip> <scope> <conflict>" with commas. Returns how many holdings have ended, and the last serial used.
local function setHoldings(key, id, held, allocation, nowMs, serial)
  local open, ended = {}, 0
  for _, member in ipairs(startingWith(key, "a" .. id .. " " .. OPEN, -1)) do
    local holding = holdingOf(key, member)
    if holding then open[string.match(holding, "^%S+ %S+ %S+ (%S+ %S+ %S+)")] = holding end
  end
  for each in string.gmatch(held, "[^,]+") do
    if not open[each] then
      serial = (serial + 1) % 1000000
      file("ZADD", key, string.format("t%d%s%06d - %s %s ", OPEN, timeText(nowMs), serial, id, each) .. allocation)
    end
    open[each] = nil
  end
  for _, holding in pairs(open) do
    endHolding(key, holding, nowMs)
    ended = ended + 1
  end
  return ended, serial
end

-- Forgets up to `most` of what ended first, while it is too old or too much. Returns the new `since` and count.
local function forget(key, write, sinceMs, count, most)
  local excess = count > write.most
  local oldest = redis.call("ZRANGE", key, "[e", excess and "(f" or "(e" .. timeText(write.oldestMs), "BYLEX",
    "LIMIT", 0, most)
  for _, member in ipairs(oldest) do
    local toMs, start = string.match(member, "^e(%d+) (.*)")
    if count <= write.most and tonumber(toMs) >= write.oldestMs then break end
    local found = startingWith(key, start, 1)[1]
    if found and string.sub(start, 1, 1) == "t" then file("ZREM", key, found) end
    redis.call("ZREM", key, member, start)
    sinceMs, count = math.max(sinceMs, tonumber(toMs)), count - 1
  end
  return sinceMs, count
end

-- `write` has timeMs, oldestMs, most, continues, progress and gaps, the members of new `policies`, and the starts of
-- `forgotten` ones. Each line of `changes` is "<id>\t<held>\t<JSON>".
local function writeHistory(key, write, changes)
  local state = startingWith(key, "s", 1)[1]
  if write.continues and not state then error(key .. " has been deleted from Redis", 0) end
  -- These change nothing. If the user lacks the right to one of them, we fail here and not half way.
  redis.call("ZADD", key, "XX", 0, "")
  redis.call("ZREM", key, "")

  fileOlder(key)
  local since, count, serial = string.match(state or "", "^s(%d+) (%d+) (%d+)")
  local sinceMs, ended = tonumber(since) or write.timeMs, 0
  serial = tonumber(serial) or 0
  for id, held, allocation in string.gmatch(changes, "([^\t\n]+)\t([^\t]*)\t([^\n]*)") do
    local more
    more, serial = setHoldings(key, id, held, allocation, write.timeMs, serial)
    ended = ended + more
  end
  for _, gap in ipairs(write.gaps) do
    ended = ended + redis.call("ZADD", key, 0, "e" .. string.sub(gap, 1, 13) .. " g" .. gap)
    redis.call("ZADD", key, 0, "g" .. gap)
  end
  for _, member in ipairs(write.policies) do redis.call("ZADD", key, 0, member) end
  for _, start in ipairs(write.forgotten) do redis.call("ZREM", key, startingWith(key, start, 1)[1] or "") end
  -- A commit forgets a little more than it ends, which spreads a lowered limit over many commits.
  sinceMs, count = forget(key, write, sinceMs, (tonumber(count) or 0) + ended, ended + 100)

  if state then redis.call("ZREM", key, state) end
  redis.call("ZADD", key, 0, string.format("s%s %d %d ", timeText(sinceMs), count, serial) .. write.progress)
end
