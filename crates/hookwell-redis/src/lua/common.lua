-- Every script starts with this. KEYS[1] is the prefix, which holds the hash tag.
--
--   format            string  the format version
--   position          string  the last position given out
--   states            hash    key -> the event's progress. This is the claim on the id.
--   envelopes         hash    key -> JSON
--   payload:KEY       string  the length of the headers in 4 bytes, the headers, the body
--   contents          hash    content key -> key
--   counts            hash    "STATE SOURCE" -> number
--   order             zset    every key, by position
--   due:SOURCE        zset    position and key of pending and running events, by when they are due
--   waiting:SOURCE    zset    keys of pending events, by arrival
--   finished, emptied zset    keys of finished events with and without a payload, by when
--
-- Nothing has a TTL, which a volatile-* policy would take as leave to evict. Times are
-- microseconds. They have 16 digits, so they must never go through tostring or "..".

local prefix = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local fields = {
  'state', 'time', 'attempts', 'token', 'position', 'source', 'received', 'is_test',
  'has_payload', 'error', 'content', 'duplicate_of',
}

local function load(key)
  local packed = redis.call('HGET', prefix .. 'states', key)
  if not packed then return nil end
  local values, event = cmsgpack.unpack(packed), { key = key }
  for i, field in ipairs(fields) do event[field] = values[i] end
  return event
end

local function is_finished(event)
  return event.state == 'done' or event.state == 'ignored'
end

local function due_member(event)
  -- The position breaks ties in the order of arrival.
  return struct.pack('>I8', event.position) .. event.key
end

-- The sorted sets that an event belongs in, each with its score and member.
local function places(event)
  local found = {}
  if is_finished(event) then
    found[event.has_payload and 'finished' or 'emptied'] = { event.time, event.key }
  elseif event.state ~= 'dead' then
    found['due:' .. event.source] = { event.time, due_member(event) }
    if event.state == 'pending' then
      found['waiting:' .. event.source] = { event.received, event.key }
    end
  end
  return found
end

local count_changes = {}

local function count(event, change)
  local field = event.state .. ' ' .. event.source
  count_changes[field] = (count_changes[field] or 0) + change
end

-- A script that fails keeps its earlier writes. So an event is listed before its state says so,
-- and whoever reads a list checks the state.
local function save(event)
  local listed = places(event)
  for set, place in pairs(listed) do redis.call('ZADD', prefix .. set, place[1], place[2]) end
  local values = {}
  for i, field in ipairs(fields) do values[i] = event[field] or false end
  redis.call('HSET', prefix .. 'states', event.key, cmsgpack.pack(values))
  count(event, 1)
  return listed
end

local function change(event, changes)
  local before = places(event)
  count(event, -1)
  for field, value in pairs(changes) do event[field] = value end
  local after = save(event)
  for set, place in pairs(before) do
    if not after[set] then redis.call('ZREM', prefix .. set, place[2]) end
  end
end

local function lease(event, ttl)
  change(event, {
    state = 'running', time = now + ttl, attempts = event.attempts + 1, token = event.token + 1,
  })
end

local function make_due(event)
  change(event, { state = 'pending', time = now, attempts = 0, duplicate_of = false })
end

local function drop_payload(event)
  change(event, { has_payload = false, error = false })
  redis.call('DEL', prefix .. 'payload:' .. event.key)
end

local function envelope(key)
  return redis.call('HGET', prefix .. 'envelopes', key)
end

local function payload(key)
  return redis.call('GET', prefix .. 'payload:' .. key)
end

local function record(event)
  return {
    envelope(event.key), event.position, event.state, event.attempts, event.time, event.error,
    event.duplicate_of, event.has_payload and 1 or 0,
  }
end

-- Every script that writes returns through this.
local function reply(value)
  for field, by in pairs(count_changes) do
    if by ~= 0 then redis.call('HINCRBY', prefix .. 'counts', field, by) end
  end
  return value
end
