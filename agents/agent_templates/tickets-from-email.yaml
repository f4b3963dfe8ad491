icon: support_agent
hint: To try it, send an email to the mailbox from another address. It is read every 20 seconds.
summary:
  - Each new email opens a ticket with its sender and text, linked to the client who has that address.
  - The team's members take turns, and the sender gets a confirmation.
  - A reply in the thread reopens the ticket and becomes a note on it. Automatic replies and bounces are ignored.
parameters:
  mailbox: {kind: readable_mailbox, label: Support mailbox, help: The mailbox needs an IMAP URL.}
  team: {kind: team, label: Support team}
  supervisor: {kind: member, label: Supervisor, help: Gets a ticket when nobody in the team is available.}
  confirmation:
    kind: long_text
    label: Confirmation
    default: Thank you for writing. Your ticket's number is {steps.ticket.id}, and we will answer soon.
document:
  name: Turn support email into tickets
  description: Opens a ticket for each support email, assigns it, and confirms it to the sender.
  triggers:
    - kind: email
      mailbox: $mailbox
      conditions: {rules: [{field: message.kind, op: is, value: message}]}
      lookup: {record_type: client, on_missing: continue}
  steps:
    - id: ticket
      type: upsert_record
      note: The thread's first Message-ID identifies the ticket.
      record_type: ticket
      match_on: external_id
      values:
        external_id: "{message.references | first | default:message.message_id | default:run.url}"
        status: Open
      on_create:
        name: '{message.subject | default:"(no subject)"}'
        client: "{record}"
        email: "{message.reply_to}"
        body: "{message.text | truncate:100000}"
    - id: is_new
      type: if
      conditions: {rules: [{field: steps.ticket.created, op: is, value: true}]}
      then:
        - {id: assign, type: assign, team: $team, fallback: $supervisor, record: "{steps.ticket}"}
        - id: confirm
          type: email
          on_error: continue
          mailbox: $mailbox
          to: ["{message.reply_to}"]
          thread: "{message}"
          subject: "Re: {steps.ticket.name}"
          markdown: $confirmation
      else:
        - id: add_note
          type: create_record
          on_error: continue
          record_type: note
          values:
            name: "Reply from {message.from}"
            body: "{message.text | truncate:100000}"
            ticket: "{steps.ticket}"
    - id: notify_owner
      type: notify
      to: [{member: '{steps.ticket.owner | default:"$supervisor"}'}]
      subject: "Ticket {steps.ticket.id}: {steps.ticket.name}"
      message: |-
        {message.from} wrote:

        {message.text | truncate:4000}

        {steps.ticket.url}
