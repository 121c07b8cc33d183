-- When the events of each block of positions arrived, so that a listing by time can skip blocks. An
-- index of every event by its time would take a tenth more memory.

local BLOCK = 1024

-- `spans` and `tenants` cover every event up to this position. A process of format 1 that is still
-- running adds to neither, so migrate.lua catches up on its events.
local function indexed_to()
  return tonumber(redis.call('GET', prefix .. 'indexed_to') or 0)
end

local function block_of(position)
  return math.floor(position / BLOCK)
end

-- Whole minutes are stored, so that most inserts leave their block's span as it is.
local function minute_of(micros)
  return math.floor(micros / 60e6)
end

-- The first and the last minute, or nothing if they are not known.
local function span_of(block)
  local packed = get('spans', block)
  if packed then return cmsgpack.unpack(packed) end
end

local function widen_span(block, earliest, latest)
  local first, last = span_of(block)
  earliest, latest = minute_of(earliest), minute_of(latest)
  if first and first <= earliest and last >= latest then return end
  local packed = cmsgpack.pack(math.min(first or earliest, earliest), math.max(last or latest, latest))
  redis.call('HSET', prefix .. 'spans', block, packed)
end

local function note_tenant(source_and_tenant, position)
  redis.call('ZADD', prefix .. 'tenants', 'GT', score(position), source_and_tenant)
end
