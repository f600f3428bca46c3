# The image is yours to build: Python 3.14 or later, `pip install .`, and this folder at
# /opt/segments/jobs.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: segments
spec:
  schedule: "30 5 * * 1"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # With Forbid, a job that hung would block every later week. This covers the retries too.
      activeDeadlineSeconds: 21600
      backoffLimit: 4
      podFailurePolicy:
        rules:
          # Retrying helps with 75 and with a killed pod, but not with these.
          - action: FailJob
            onExitCodes: {operator: In, values: [1, 2, 3, 4]}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: segments
              image: segments:1
              command:
                - python
                - /opt/segments/jobs/weekly.py
                - --transactions
                - /data/transactions/*.parquet
                - --work
                - /var/lib/segments
              env:
                - {name: NUMBA_CACHE_DIR, value: /var/lib/segments/kernels}
              resources:
                requests: {cpu: "2", memory: 2Gi}
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts:
                - {name: transactions, mountPath: /data/transactions, readOnly: true}
                - {name: segments, mountPath: /var/lib/segments}
          volumes:
            - {name: transactions, persistentVolumeClaim: {claimName: transactions}}
            - {name: segments, persistentVolumeClaim: {claimName: segments}}
