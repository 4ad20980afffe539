# The image of the trial's job: JAX and tpuguard-job, on the agent's image for the sake of its simulator.
FROM localhost/tpuguard:trial
COPY *.whl /wheels/
RUN /usr/local/bin/python -m pip --python /opt/tpuguard/bin/python install --quiet \
    --no-index --no-deps /wheels/*.whl
