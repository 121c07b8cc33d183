-- The pauses that touch a queue, each with the halves of a lane that it names. See Pause.
local all_pauses
local function pauses_of(source, consumer)
  all_pauses = all_pauses or redis.call('SMEMBERS', prefix .. 'pauses')
  local found, stops_all = {}, false
  for _, text in ipairs(all_pauses) do
    local of_source, of_consumer, tenant, account = unpack(cjson.decode(text))
    if of_source == source and (of_consumer == cjson.null or of_consumer == consumer) then
      found[#found + 1] = {
        tenant = tenant ~= cjson.null and lane_part(tenant),
        account = account ~= cjson.null and lane_part(account),
      }
      stops_all = stops_all or tenant == cjson.null and account == cjson.null
    end
  end
  return found, stops_all
end

-- Whether a lane is paused, and whether all lanes of its tenant are.
local function is_paused(pauses, lane)
  local is_held = false
  for _, pause in ipairs(pauses) do
    local tenant, account = lane:sub(1, lane:byte(1) + 1), lane:sub(lane:byte(1) + 2)
    if (pause.tenant or tenant) == tenant and (pause.account or account) == account then
      if not pause.account then return true, true end
      is_held = true
    end
  end
  return is_held, false
end
