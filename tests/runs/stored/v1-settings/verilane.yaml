version: 1
checks: [python3 -m unittest, python3 -m compileall -q calc.py]
setup: "true"
allow: ["*.py"]
deny: [deploy/**]
carry: [settings.local]
junit: [reports/*.xml]
allow_preexisting: true
retry_flaky: 2
timeout: 90.5
permit: ["execute:make*"]
forbid: ["execute:git push*"]
