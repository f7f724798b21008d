-- The records that job_submit.lua is given. Reads and writes of job_desc go to the request itself.
local host = ...
local get, set, getenv, setenv = host.get, host.set, host.getenv, host.setenv

local function iterate(names, read)
  local index = 0
  return function()
    while index < #names do
      index = index + 1
      local value = read(names[index])
      if value ~= nil then return names[index], value end
    end
  end
end

local function assigning(write)
  return function(_, name, value)
    local problem = write(tostring(name), value)
    if problem then error(problem, 2) end
  end
end

local environment = setmetatable({}, {
  __index = function(_, name) return getenv(tostring(name)) end,
  __newindex = assigning(setenv),
  __pairs = function() return iterate(host.variable_names(), getenv) end,
})

local function read(name)
  if name == "environment" then return environment end
  return get(name)
end

local job_desc = setmetatable({}, {
  __index = function(_, name) return read(name) end,
  __newindex = assigning(set),
  __pairs = function() return iterate(host.names, read) end,
})

local function read_only(fields)
  return setmetatable({}, {
    __index = fields,
    __newindex = function(_, name) host.cannot_set(tostring(name)) end,
    __pairs = function() return next, fields end,
  })
end

local partitions = {}

local function set_partitions(all)
  partitions = {}
  for name, fields in pairs(all) do partitions[name] = read_only(fields) end
end

-- A copy, since a script may strike partitions off it.
local function part_list()
  local list = {}
  for name, partition in pairs(partitions) do list[name] = partition end
  return list
end

local function no_jobs() error("Spur has no slurm.jobs: the script runs outside the controller", 2) end
slurm.jobs = setmetatable({}, { __index = no_jobs, __pairs = no_jobs })
slurm.reservations = {}

return job_desc, read_only, set_partitions, part_list
