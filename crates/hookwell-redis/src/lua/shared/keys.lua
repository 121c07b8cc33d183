-- Every script starts with this. KEYS[1] is the prefix, which holds the hash tag.
--
--   format            string  the format version
--   position          string  the last position given out
--   clock             hash    trusted, and the first and last doubted times: see ClockWatch
--   retention         hash    "PART SOURCE" -> the length of ids, bodies or window
--   pauses            set     JSON: source, consumer, tenant and account
--   rates, workers    hash    QUEUE -> when its starts are paid for, and its last heartbeat
--   tenants           zset    source, NUL and tenant, by the position of their last event
--   spans             hash    see spans.lua
--   indexed_to        string  see spans.lua
--
-- By an event's key, which is also its first job's:
--   envelopes         hash    JSON
--   payloads          hash    the length of the headers in 4 bytes, the headers, the body
--   queries, subjects hash    the query and the subject, if there is one
--   repeats           hash    how many copies came after the first
--   order             zset    every key, by position
--   by_subject        zset    the start of its turns, its position and its key
--
-- By a job's key:
--   states            hash    the job's progress. That of the first job is the claim on the id.
--   attempts          hash    key and token -> an attempt before the job's latest
--   contents          hash    content key -> key
--   turns             hash    turn -> the key of its holder
--   fences            hash    turn that nobody holds -> until when a handler of it may be running
--   counts            hash    "STATE QUEUE" -> number, by the state that was last written
--   lanes:QUEUE       hash    lane -> the number of its pending jobs, but for the default lane
--   ready:QUEUE       zset    lane, whether it is a retry, position and key
--   parked            zset    turn, position and key
--   timed:QUEUE       zset    position and key, by when it is due. One that was made due at once
--                             has the score 0, and so is due by any clock.
--   due:SOURCE        zset    likewise, for jobs that were last written in format 1
--   guarded:QUEUE     zset    keys of jobs under a guard's lease, by its end
--   again:QUEUE       zset    keys of pending jobs by arrival, but for the usual ones: see is_again
--   finished:SOURCE   zset    keys of finished jobs with a payload, by when they finished
--   emptied:SOURCE    zset    likewise without one
--   failed            zset    keys of unfinished jobs with an error, and of guarded ones, by position
--   duplicates        zset    the first job's key and then a duplicate's
--
-- For operators:
--   figures:KIND      hash    name -> value
--   figure_ends:KIND  zset    names, by the end of their lifetime
--
-- refusals.lua has the keys of refusals.
--
-- QUEUE is the source, with NUL and the consumer if that has a name. A zset with no score named
-- has the score 0 throughout, and is ordered by its members' bytes.
--
-- No key has a TTL, because a volatile-* policy could then evict it. Times are microseconds. They have 16 digits
-- and Lua prints only 14, so they must never go through tostring or "..".

local prefix = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- A call costs far more than an argument, so a batch is read and written in a few long ones.
-- `unpack` fails near 8,000 values.
local ARGUMENTS = 2000

local function get(hash, key)
  return redis.call('HGET', prefix .. hash, key)
end

local function get_all(hash, keys)
  local values = {}
  for first = 1, #keys, ARGUMENTS do
    local part = redis.call('HMGET', prefix .. hash, unpack(keys, first, math.min(#keys, first + ARGUMENTS - 1)))
    if first == 1 then values = part else for i, value in ipairs(part) do values[first + i - 1] = value end end
  end
  return values
end

local HIGHEST = ('\255'):rep(32)

-- Up to `most` members that begin with `start`, or all for -1. No member continues with 32 bytes of 255, so HIGHEST
-- is an upper bound.
local function starting_with(set, start, most)
  return redis.call('ZRANGEBYLEX', prefix .. set, '[' .. start, '(' .. start .. HIGHEST, 'LIMIT', 0, most)
end

-- Every `step`th argument of the script, or of a part of its arguments.
local function arguments(step, first, last)
  local found = {}
  for i = first or 1, last or #ARGV, step do found[#found + 1] = ARGV[i] end
  return found
end

-- Formats an integer as a score. Redis would format it as a float, which is slow, and a single %d would overflow on
-- 32 bits. The last result is cached, because the jobs of a batch mostly share one time.
local last_number, last_score
local function score(number)
  if number ~= last_number then
    last_number, last_score = number, string.format('%d%08d', number / 1e8, number % 1e8)
  end
  return last_score
end

-- Writes that wait for `flush`, each a table from a name to its arguments. Redis does not roll back a script that
-- fails. So `flush` writes a job's data and new index entries first, then its state, and removes its old entries
-- last. Code that reads an index must check each job's state.
local stored, listed, states, unlisted, deleted = {}, {}, {}, {}, {}

local function write(writes, name, first, second)
  local values = writes[name]
  if values then
    local length = #values
    values[length + 1], values[length + 2] = first, second
  else
    writes[name] = { first, second }
  end
end

local function send(command, writes)
  for name, values in pairs(writes) do
    for first = 1, #values, ARGUMENTS do
      redis.call(command, prefix .. name, unpack(values, first, math.min(#values, first + ARGUMENTS - 1)))
    end
    writes[name] = nil
  end
end
