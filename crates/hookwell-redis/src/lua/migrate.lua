-- One step from format 1 to format 2. Returns whether there may be more to do.
--
-- Format 1 lists the finished events of all sources in two sets, and gives a test the key that a
-- real event with its id would have. A process of that format can go on adding such events.
local STEP, has_more = 500, false
redis.call('HSETNX', prefix .. 'clock', 'trusted', score(now))

-- See EventKey::for_test.
local function give_own_key(test)
  local new = test.key:sub(9) .. test.key:sub(1, 8)
  if not load(new) then
    write(stored, 'envelopes', new, get('envelopes', test.key))
    if test.has_payload then write(stored, 'payloads', new, get('payloads', test.key)) end
    write(listed, 'order', score(test.position), new)
    add(unpack_job(new, pack(test)))
  end
  write(deleted, 'payloads', test.key)
  drop_event({ test })
end

for _, set in ipairs({ 'finished', 'emptied' }) do
  local keys = redis.call('ZRANGE', prefix .. set, 0, STEP - 1)
  for n, job in ipairs(load_all(keys)) do
    if job and job.is_test then
      give_own_key(job)
    elseif job and is_finished(job) and place(job) then
      write(listed, place(job), score(job.time), job.key)
    end
    write(unlisted, set, keys[n])
  end
  has_more = has_more or #keys == STEP
  flush()
end

-- Format 1 has no list of failed jobs or of tenants, and no spans. This indexes one batch of events in all three,
-- and returns whether more are left.
local function index_events()
  local after, last = indexed_to(), tonumber(redis.call('GET', prefix .. 'position') or 0)
  if after >= last then return false end
  local keys = redis.call('ZRANGEBYSCORE', prefix .. 'order', '(' .. score(after), '+inf', 'LIMIT', 0, STEP * 4)
  local jobs, envelopes, spans = load_all(keys), get_all('envelopes', keys), {}
  for n, job in ipairs(jobs) do
    if job then
      if may_have_failed(job) then write(listed, 'failed', score(job.position), job.key) end
      -- An envelope with an account is not one JSON value. It is of format 2, so its tenant is known.
      local is_read, envelope = pcall(cjson.decode, envelopes[n])
      if is_read and type(envelope[2]) == 'string' then note_tenant(job.source .. '\0' .. envelope[2], job.position) end
      local span = spans[block_of(job.position)] or { job.received, job.received }
      spans[block_of(job.position)] = { math.min(span[1], job.received), math.max(span[2], job.received) }
    end
  end
  for block, span in pairs(spans) do widen_span(block, span[1], span[2]) end
  flush()
  if #keys == STEP * 4 then last = tonumber(redis.call('ZSCORE', prefix .. 'order', keys[#keys])) end
  redis.call('SET', prefix .. 'indexed_to', score(last))
  return #keys == STEP * 4
end

has_more = has_more or index_events()
if not has_more and redis.call('GET', prefix .. 'format') == '1' then redis.call('SET', prefix .. 'format', 2) end
return has_more and 1 or 0
