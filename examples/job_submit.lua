-- A site's rules for new and changed jobs.
--
-- Copy this file beside slurm.conf and set `JobSubmitPlugins=lua`. Calls come one at a time, and
-- globals last until the file is edited. Numbers are floats, so format them with %d.

local GPU_PARTITION = "gpu"
local DEFAULT_MINUTES = 60
local MOST_INTERACTIVE_MINUTES = 8 * 60

local function wants_gpus(job_desc)
  return ((job_desc.tres_per_node or "") .. (job_desc.tres_per_job or "")):find("gres/gpu") ~= nil
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.partition == nil and part_list[GPU_PARTITION] and wants_gpus(job_desc) then
    job_desc.partition = GPU_PARTITION
  end

  if job_desc.time_limit == slurm.NO_VAL then
    job_desc.time_limit = DEFAULT_MINUTES
    slurm.log_user("No --time was given, so this job gets %d minutes.", DEFAULT_MINUTES)
  elseif job_desc.script == nil and job_desc.time_limit > MOST_INTERACTIVE_MINUTES then
    slurm.log_user("Use sbatch for jobs of over %d hours.", MOST_INTERACTIVE_MINUTES // 60)
    return slurm.ESLURM_INVALID_TIME_LIMIT
  end

  slurm.log_verbose("%s submits %s", job_desc.user_name, job_desc.name)
  return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.account ~= nil and job_desc.account ~= job_rec.account and modify_uid ~= 0 then
    slurm.log_user("Only an administrator can move a job to another account.")
    return slurm.ESLURM_ACCESS_DENIED
  end
  return slurm.SUCCESS
end
