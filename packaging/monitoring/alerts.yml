# Prometheus alert rules for `ringtune agent`. Name this file under `rule_files`.
groups:
  - name: ringtune
    rules:
      - alert: RingtuneDown
        expr: up{job="ringtune"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer
          description: Without it, tuned programs run stock. See `systemctl status ringtune`.

      - alert: RingtuneSteeringGone
        expr: ringtune_steering_gone > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Steering of {{ $labels.process }} on {{ $labels.instance }} was expected and is gone
          description: Restart it with the variables of `ringtune agent --environment`, or run `ringtune dismiss`.

      - alert: RingtuneTrouble
        expr: ringtune_trouble == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} has trouble with its {{ $labels.part }}
          description: Run `ringtune status` for the cause.

      - alert: RingtuneUnprobed
        expr: ringtune_probes_attached == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} has no probes
          description: It tunes only embedders. Run `ringtune check` for the cause.

      # The whole interval must be a loss, and an old measurement does not count.
      - alert: RingtuneLoss
        expr: ringtune_gain_high < 1 and ringtune_gain_age_seconds < 1800
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Tuning slows {{ $labels.process }} on {{ $labels.instance }}
          description: A bound or a pin may ask for that. If none does, `ringtune off` returns it to stock.

      - alert: RingtuneDeviceErrors
        expr: increase(ringtune_block_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Requests to {{ $labels.device }} on {{ $labels.instance }} have failed
          description: See the kernel's log.

      - alert: RingtuneFinding
        expr: ringtune_finding{severity="warning"} == 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The finding {{ $labels.id }} holds on {{ $labels.instance }}
          description: Run `ringtune top` for the evidence and the advice.
