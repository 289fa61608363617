# The spec of the label guard's ValidatingAdmissionPolicy. The chart and the demo both install it.
failurePolicy: Ignore
matchConstraints:
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes]
matchConditions:
  - name: has-labels-in-use
    expression: oldObject.metadata.?annotations[?'restock.dev/labels-in-use'].hasValue()
  - name: not-paused
    expression: >-
      oldObject.metadata.?annotations[?'restock.dev/paused'].orValue('') != 'true' &&
      object.metadata.?annotations[?'restock.dev/paused'].orValue('') != 'true'
variables:
  - name: before
    expression: oldObject.metadata.?labels.orValue({})
  - name: after
    expression: object.metadata.?labels.orValue({})
  - name: listed
    expression: oldObject.metadata.annotations['restock.dev/labels-in-use'].split(',', 1025)
  # KEY=VALUE must stay as it is, and a bare KEY must only stay. So putting a changed value back is never held up.
  # A node can write the list, so the message takes its words from the labels.
  - name: lost
    expression: >-
      variables.before.filter(key, !(key in variables.after) || variables.after[key] != variables.before[key]).filter(key,
        (key + '=' + variables.before[key]) in variables.listed || (key in variables.listed && !(key in variables.after))
      ).map(key, key + '=' + variables.before[key])
  - name: finding
    expression: >-
      'pods on ' + oldObject.metadata.name + ' require the ' + (size(variables.lost) == 1 ? 'label ' : 'labels ') +
      variables.lost.join(', ') + '. They keep running for now, but the next kubelet start kills those that no longer ' +
      'match (NodeAffinity).'
validations:
  - expression: size(variables.lost) == 0
    reason: Forbidden
    message: pods on this node require labels that this removes or changes, and the next kubelet start would kill them
    messageExpression: variables.finding + ' restock preflight ' + oldObject.metadata.name + ' names them.'
