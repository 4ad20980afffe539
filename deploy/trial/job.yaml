# For `make trial`: four workers, each with one simulated chip. One runs out of memory if you create its /tmp/leak.
apiVersion: batch/v1
kind: Job
metadata: {name: llama}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: google.com/tpu, operator: Exists}]
      volumes: [{name: simulator, hostPath: {path: /var/lib/tpuguard-e2e}}]
      containers:
        - name: jax
          image: localhost/trial-job:trial
          resources:
            limits: {google.com/tpu: 1, memory: 1Gi}
          volumeMounts: [{name: simulator, mountPath: /sim}]
          command:
            - python
            - -c
            - |
              import os, pathlib, signal, sys, threading, time
              import jax
              from tpuguard.sim.parts import run_job

              signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
              # This stands in for libtpu: it opens the chip, and serves its duty cycle.
              place = (pathlib.Path("/sim"), 4, "0.0.0.0:8431", None, threading.Event())
              chip = {"own_chips": [int(os.environ["JOB_COMPLETION_INDEX"])], "duty_percent": 80}
              threading.Thread(target=run_job, args=place, kwargs=chip, daemon=True).start()
              while not os.path.exists("/tmp/leak"):
                  time.sleep(0.5)
              print("Loading the whole data set.", flush=True)
              data = b"x" * 2**31
