# A SLURM site. Change the partition and the account to yours.
plugin: SLURM
sbatch_args: --partition=normal --account=mylab --time=02:00:00
max_jobs: 50
nprocs: 4  # CPUs of the job that fits the states; all others take one
