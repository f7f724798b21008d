-- Gives each job that asks for `--network` a fabric partition of its own.
--
-- Copy this file beside slurm.conf and set `SwitchType=switch/lua`. To drive a real fabric,
-- replace the two functions under "The fabric" and keep the rest.
--
-- Any call can be killed at any line and made again, and calls for different jobs overlap. So:
--   * Everything is keyed by the SLUID, which names one run. A job id outlives a requeue.
--   * A partition key is a file. It is claimed and returned by one atomic rename, so there is no
--     lock to leave behind, and no moment at which a key is lost or held twice.
--   * The teardown goes by the files and not by jobinfo, which is nil if the setup never reported.

local HOME = os.getenv("FABRIC_DIR") or os.getenv("SLURM_CONF"):gsub("[^/]*$", "fabric", 1)
HOME = HOME:gsub("/+$", "")
local FIRST_KEY, KEY_COUNT = 0x0100, 64
local SWEEP_SECONDS = tonumber(os.getenv("FABRIC_SWEEP_SECONDS")) or 0

-- Helpers ---------------------------------------------------------------------------------------

local ENOENT = 2

local function quoted(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function read(path)
  local file <close>, problem, number = io.open(path)
  assert(file or number == ENOENT, problem)
  return file and file:read("a")
end

local function write(path, text)
  local file = assert(io.open(path, "w"))
  assert(file:write(text))
  assert(file:close())
end

-- The fabric: here one file for each partition, listing its members -------------------------------

local function join_partition(key, job)
  write(HOME .. "/partitions/" .. key, job.nodes .. "\n")
  if SWEEP_SECONDS > 0 then
    os.execute("sleep " .. SWEEP_SECONDS) -- a subnet manager takes a while to reach every port
  end
end

-- Returns whether the partition is gone. It may never have been made.
local function remove_partition(key)
  local removed, _, number = os.remove(HOME .. "/partitions/" .. key)
  return removed or number == ENOENT
end

-- The pool of keys: free/KEY or claimed/SLUID, each holding the key ------------------------------

local function key_at(index)
  return string.format("0x%04x", FIRST_KEY + index % KEY_COUNT)
end

-- The pool is built aside and renamed into place, so that it is never seen half full.
local function ensure_pool(job)
  if read(HOME .. "/ready") then return end
  local draft = HOME .. "." .. job.sluid
  local folders = {}
  for _, name in ipairs({ "free", "claimed", "partitions" }) do
    table.insert(folders, quoted(draft .. "/" .. name))
  end
  assert(os.execute("mkdir -p " .. table.concat(folders, " ")), "cannot create " .. draft)
  for index = 1, KEY_COUNT do
    write(draft .. "/free/" .. key_at(index), key_at(index))
  end
  write(draft .. "/ready", "")
  if not os.rename(draft, HOME) then -- another setup was quicker
    os.execute("rm -r " .. quoted(draft))
    assert(read(HOME .. "/ready"), "cannot create " .. HOME)
  end
end

local function claim_of(job)
  return HOME .. "/claimed/" .. job.sluid
end

-- The key that this run already has, or else a free one.
local function claim_key(job)
  local key = read(claim_of(job))
  for index = job.job_id, job.job_id + KEY_COUNT - 1 do
    if key then break end
    key = os.rename(HOME .. "/free/" .. key_at(index), claim_of(job)) and key_at(index)
  end
  return key
end

local function return_key(job, key)
  assert(os.rename(claim_of(job), HOME .. "/free/" .. key))
end

-- The hooks -------------------------------------------------------------------------------------

-- Keep new jobs off a node until the last one's partition is gone.
function slurm_switch_block_job_complete()
  return true
end

function slurm_switch_job_start(job)
  ensure_pool(job)
  local key = claim_key(job)
  if not key then
    slurm.log_error("all %d partition keys are in use", KEY_COUNT)
    return slurm.ERROR
  end
  slurm.log_info("run %s has partition key %s", job.sluid, key)

  -- A setup that reports failure gets no teardown, so it must clean up itself.
  local joined, problem = pcall(join_partition, key, job)
  if not joined then
    slurm.log_error("cannot create partition %s: %s", key, problem)
    if remove_partition(key) then return_key(job, key) end
    return slurm.ERROR
  end
  slurm.log_info("partition %s joins %s", key, job.nodes)
  return slurm.SUCCESS, { pkey = key }
end

function slurm_switch_job_complete(job, _jobinfo)
  local key = read(claim_of(job))
  if not key then return slurm.SUCCESS end
  if not remove_partition(key) then return slurm.EAGAIN end
  return_key(job, key)
  slurm.log_info("partition %s is removed, and its key is free", key)
  return slurm.SUCCESS
end
