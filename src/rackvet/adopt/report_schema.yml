# The JSON report. Later releases may add keys, so no object is closed. `status` and `action` come from the model.
type: object
required: [schema, run_id, runbook, started, verdict, nodes, results, findings]
properties:
  schema: {const: 1}
  run_id: {type: string}
  kind: {type: string, description: "run, or how it was judged with no node: inspect, replay or bundle"}
  runbook: {type: string}
  started: {type: string, format: date-time}
  duration: {type: number, description: In seconds}
  verdict: {$ref: "#/$defs/status"}
  interrupted: {type: boolean}
  checks: {type: array, items: {type: string}}
  counts: {type: object, additionalProperties: {type: integer}, description: Results by status}
  nodes:
    type: object
    additionalProperties:
      type: object
      required: [status, profile]
      properties:
        status: {$ref: "#/$defs/status"}
        profile: {type: string}
        labels: {type: object, additionalProperties: {type: string}, description: From the inventory and the evidence}
        scheduler:
          type: object
          description: What the scheduler said of it, if it lists the node
          properties:
            activity: {enum: [idle, busy, draining, drained, down]}
            state: {type: string, description: In the scheduler's own words}
            reason: {type: [string, "null"]}
            by: {type: [string, "null"]}
            since: {type: [string, "null"], format: date-time}
            jobs: {type: array, items: {type: string}}
  scheduler:
    type: [object, "null"]
    properties:
      name: {type: string}
      problem: {type: [string, "null"], description: Why it could not be read}
  job:
    type: [object, "null"]
    description: The one named with --job
    properties:
      id: {type: string}
      state: {type: string}
      nodes: {type: string}
      started: {type: [string, "null"], format: date-time}
      ended: {type: [string, "null"], format: date-time}
  exclude: {type: [string, "null"], description: "The --exclude= option for the unfit nodes, before a job"}
  ending:
    type: object
    description: Of a triage, why the job ended
    required: [cause, code, summary, lines]
    properties:
      cause: {enum: [none, scheduler, application, node, fabric, undecided]}
  suspects:
    type: array
    description: Of a triage, the most likely first
    items: {type: object, required: [node, subject, reason]}
  timeline: {type: array, items: {type: object}, description: Of a triage}
  trouble: {type: array, description: "Of a triage: what is wrong with the job itself"}
  metrics: {type: array, description: "Of a triage: each part's reading beside its peers'"}
  window: {type: array, description: "Of a triage: the timeline's start, and its end or null"}
  clock_offsets: {type: array, description: "Of a triage: the clocks that were corrected"}
  contents: {type: array, description: "Of a burn-in: each node's serial, versions and parts"}
  figures: {type: array, description: "Of a burn-in: each value, the least that it had to reach, and its peers"}
  soak: {type: array, description: "Of a burn-in: the samples taken under load"}
  recognised: {type: array, items: {type: object}, description: "Of inspect: each file's outputs, with probe and nodes"}
  unrecognised: {type: array, items: {type: object}, description: "Of inspect: the files and commands that were not read"}
  unsettled: {type: array, items: {type: object}, description: "Of inspect: the commands that would settle more checks"}
  fabric_units: {type: array, items: {type: object}, description: "Of a sweep: each unit's hosts, and its leaves by rail"}
  cable_work: {type: array, items: {type: object}, description: "Of a sweep: the tasks for a technician"}
  wiring: {type: array, items: {type: object}, description: "Of a whole sweep: both ends of every cable"}
  results: {type: array, items: {$ref: "#/$defs/result"}}
  findings: {type: array, items: {$ref: "#/$defs/finding"}, description: Worst first}
  cleared: {type: array, items: {$ref: "#/$defs/finding"}, description: As they were last seen}

$defs:
  code:
    type: [string, "null"]
    description: Which problem it is, as CHECK/CODE. Every warn, fail and unknown has one
  group:
    type: [object, "null"]
    description: The rack, switch or link that it is about, with the nodes that this affects
    properties:
      kind: {type: string}
      name: {type: string}
      nodes: {type: string}
  result:
    type: object
    required: [node, check, status, subject, summary, observed, expected, action]
    properties:
      node: {type: [string, "null"], description: Null for a result about the whole cluster}
      check: {type: string}
      status: {$ref: "#/$defs/status"}
      subject: {type: [string, "null"], description: "The GPU, port or sensor"}
      summary: {type: string}
      observed: {}
      expected: {}
      action: {$ref: "#/$defs/action"}
      silenced: {type: boolean}
      code: {$ref: "#/$defs/code"}
      component:
        type: [object, "null"]
        description: The part that it is about
        properties:
          kind: {type: string}
          name: {type: string}
          id: {type: [string, "null"], description: A UUID or GUID}
          serial: {type: [string, "null"]}
          address: {type: [string, "null"], description: "Where it sits, such as on the PCI bus"}
          index: {type: [integer, "null"]}
      group: {$ref: "#/$defs/group"}
  finding:
    type: object
    required: [check, status, scope, nodes, summary, action, advice, symptoms]
    properties:
      check: {type: string}
      status: {$ref: "#/$defs/status"}
      code: {$ref: "#/$defs/code"}
      scope: {enum: [node, cluster]}
      group: {$ref: "#/$defs/group"}
      nodes: {type: string, description: "A node set, such as dgx[03,07]"}
      summary: {type: string}
      action: {$ref: "#/$defs/action"}
      advice: {type: string}
      command: {type: string, description: The next one to type}
      change: {enum: [new, worse, ongoing, cleared, null], description: Null where there was no history}
      returns: {type: integer, description: How often it has come back within three days of clearing}
      first_seen: {type: [string, "null"], format: date-time}
      silenced:
        type: [object, "null"]
        properties:
          nodes: {type: string}
          check: {type: string}
          until: {type: string, format: date-time}
          reason: {type: string}
          author: {type: string}
      details:
        type: array
        items:
          type: object
          properties:
            nodes: {type: string}
            subjects: {type: array, items: {type: string}}
            observed: {}
            expected: {}
      notes:
        type: array
        description: What other checks say of these nodes
        items:
          type: object
          properties:
            check: {type: string}
            summary: {type: string}
            nodes: {type: string}
      activity:
        type: object
        additionalProperties: {type: string}
        description: Its nodes as node sets, by what the scheduler says they were doing
      symptoms: {type: array, items: {$ref: "#/$defs/finding"}}
