# Cases for `promtool test rules`. Each has a series that must fire, and some that must not.
rule_files: [alerts.yml]

tests:
  - name: an agent that stays away fires, and a restart or another job does not
    interval: 1m
    input_series:
      - { series: 'up{job="ringtune",instance="a"}', values: 1 0x9 }
      - { series: 'up{job="ringtune",instance="b"}', values: 1x7 0 0 0 }
      - { series: 'up{job="node",instance="a"}', values: 0x10 }
    alert_rule_test:
      - alertname: RingtuneDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: ringtune, instance: a }
            exp_annotations:
              summary: The agent on a does not answer
              description: Without it, tuned programs run stock. See `systemctl status ringtune`.

  - name: steering that is gone fires after five minutes, until it is back
    interval: 1m
    input_series:
      - { series: 'ringtune_steering_gone{instance="a",process="postgres"}', values: _ 1x9 stale }
    alert_rule_test:
      - { alertname: RingtuneSteeringGone, eval_time: 5m }
      - alertname: RingtuneSteeringGone
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, process: postgres }
            exp_annotations:
              summary: Steering of postgres on a was expected and is gone
              description: Restart it with the variables of `ringtune agent --environment`, or run `ringtune dismiss`.
      - { alertname: RingtuneSteeringGone, eval_time: 11m }

  - name: a failing part and missing probes fire
    interval: 1m
    input_series:
      - { series: 'ringtune_trouble{instance="a",part="recording"}', values: 1x10 }
      - { series: 'ringtune_trouble{instance="a",part="state"}', values: 0x10 }
      - { series: 'ringtune_probes_attached{instance="a"}', values: 1x10 }
      - { series: 'ringtune_probes_attached{instance="b"}', values: 0x10 }
    alert_rule_test:
      - alertname: RingtuneTrouble
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, part: recording }
            exp_annotations:
              summary: The agent on a has trouble with its recording
              description: Run `ringtune status` for the cause.
      - alertname: RingtuneUnprobed
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b }
            exp_annotations:
              summary: The agent on b has no probes
              description: It tunes only embedders. Run `ringtune check` for the cause.

  - name: a loss fires only while it is proven and fresh
    interval: 1m
    input_series:
      - { series: 'ringtune_gain_high{instance="a",process="slowed"}', values: 0.9x20 }
      - { series: 'ringtune_gain_age_seconds{instance="a",process="slowed"}', values: 30x20 }
      - { series: 'ringtune_gain_high{instance="a",process="unsure"}', values: 1.05x20 }
      - { series: 'ringtune_gain_age_seconds{instance="a",process="unsure"}', values: 30x20 }
      - { series: 'ringtune_gain_high{instance="a",process="idle"}', values: 0.9x20 }
      - { series: 'ringtune_gain_age_seconds{instance="a",process="idle"}', values: 1200+60x20 }
    alert_rule_test:
      - alertname: RingtuneLoss
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, process: slowed }
            exp_annotations:
              summary: Tuning slows slowed on a
              description: A bound or a pin may ask for that. If none does, `ringtune off` returns it to stock.

  - name: a device's new error fires for ten minutes, and old ones do not
    interval: 1m
    input_series:
      - { series: 'ringtune_block_errors_total{instance="a",device="sda"}', values: 0x4 1x20 }
      - { series: 'ringtune_block_errors_total{instance="a",device="sdb"}', values: 7x25 }
    alert_rule_test:
      - alertname: RingtuneDeviceErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, device: sda }
            exp_annotations:
              summary: Requests to sda on a have failed
              description: See the kernel's log.
      - { alertname: RingtuneDeviceErrors, eval_time: 20m }

  - name: a lasting warning fires, and a note does not
    interval: 1m
    input_series:
      - { series: 'ringtune_finding{instance="a",id="throttled",severity="warning"}', values: 1x40 }
      - { series: 'ringtune_finding{instance="a",id="ring-iowait",severity="info"}', values: 1x40 }
    alert_rule_test:
      - { alertname: RingtuneFinding, eval_time: 20m }
      - alertname: RingtuneFinding
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: info, instance: a, id: throttled }
            exp_annotations:
              summary: The finding throttled holds on a
              description: Run `ringtune top` for the evidence and the advice.
