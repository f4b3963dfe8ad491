icon: credit_card_off
hint: >-
  In Stripe, add the address below as an endpoint for invoice.payment_failed, invoice.paid, invoice.voided and
  invoice.marked_uncollectible. Then press Paste secret.
summary:
  - When an invoice's payment fails, the customer gets up to three reminders.
  - They stop when Stripe reports the invoice paid, void or uncollectible.
  - If it is still unpaid after the last one, the member that you choose is told.
parameters:
  webhook: {kind: webhook, label: Stripe webhook, new_values: {name: Stripe, auth: stripe}}
  mailbox: {kind: mailbox, label: Send from}
  days: {kind: number, label: Days between reminders, default: 3}
  owner: {kind: member, label: Who is told if it stays unpaid}
  reminder:
    kind: long_text
    label: Reminder
    default: |-
      We could not collect the payment for invoice {body.data.object.number}.

      [Pay the invoice]({body.data.object.hosted_invoice_url})
document:
  name: Chase failed payments
  description: Sends reminders after a failed Stripe payment, and stops when the invoice is paid.
  # An invoice's events must not overtake each other. A waiting run does not count.
  concurrency: 1
  # Holding a billing run's invoice.paid events would send reminders to customers who have paid.
  flood_limit: null
  triggers:
    - kind: webhook
      webhook: $webhook
      conditions:
        rules:
          - field: body.type
            op: one_of
            value: [invoice.payment_failed, invoice.paid, invoice.voided, invoice.marked_uncollectible]
  steps:
    - id: is_settled
      type: if
      conditions: {rules: [{field: body.type, op: is_not, value: invoice.payment_failed}]}
      then:
        - id: mark_settled
          type: set_state
          note: Moves the invoice from unpaid to settled, which stops its reminders.
          values:
            unpaid: "{state.unpaid | default:[] | without:body.data.object.id}"
            settled: "{state.settled | default:[] | append:body.data.object.id | keep_last:500}"
        - {id: stop_settled, type: stop}
    - id: already_known
      type: stop
      note: Stripe reports every further attempt that fails, and may deliver a failure after the payment.
      conditions:
        match: any
        rules:
          - {field: state.unpaid, op: includes, value: "{body.data.object.id}"}
          - {field: state.settled, op: includes, value: "{body.data.object.id}"}
    - id: mark_unpaid
      type: set_state
      note: Adds the invoice to unpaid.
      values: {unpaid: "{state.unpaid | default:[] | append:body.data.object.id | keep_last:5000}"}
    - id: reminders
      type: for_each
      items: [Payment failed, Reminder, Last reminder]
      steps:
        - id: remind
          type: email
          mailbox: $mailbox
          to: ["{body.data.object.customer_email}"]
          subject: "{item}: invoice {body.data.object.number}"
          markdown: $reminder
        - {id: interval, type: wait, duration: {amount: $days, unit: days}}
        - id: stop_paid
          type: stop
          conditions: {rules: [{field: state.unpaid, op: not_includes, value: "{body.data.object.id}"}]}
    - id: escalate
      type: notify
      to: [{member: $owner}]
      subject: "Invoice {body.data.object.number} is unpaid after three reminders"
      message: "{body.data.object.hosted_invoice_url}"
