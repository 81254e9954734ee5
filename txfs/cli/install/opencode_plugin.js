// Written by `txfs install opencode --hooks`, which overwrites any edits.
// Sends OpenCode's events to `txfs hook` in Claude Code's format. No failure of txfs stops a tool call.
import { execFile } from "node:child_process"

const settings = SETTINGS

function runHook(payload) {
  return new Promise((resolve) => {
    const [program, ...args] = settings.command
    const options = { timeout: settings.timeout * 1000, killSignal: "SIGKILL", windowsHide: true }
    const child = execFile(program, args, options, (_error, output) => resolve(output))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(payload))
  })
}

export const TxfsPlugin = async ({ client, directory }) => {
  const sessions = new Map()
  const openCalls = new Map()

  // OpenCode does not await `event`, so a queue per session keeps the order.
  function sendEvent(sessionID, name, fields) {
    if (!sessions.has(sessionID)) sessions.set(sessionID, { queue: Promise.resolve() })
    const session = sessions.get(sessionID)
    session.queue = session.queue
      .then(async () => {
        session.info ??= (await client.session.get({ path: { id: sessionID } })).data
        const ids = { session_id: sessionID, parent_agent_id: session.info?.parentID }
        const output = await runHook({ hook_event_name: name, cwd: directory, ...ids, ...fields })
        return JSON.parse(output).hookSpecificOutput ?? {}
      })
      .catch(() => ({}))
    return session.queue
  }

  function endCall(sessionID, callID, name, fields) {
    const call = openCalls.get(`${sessionID} ${callID}`)
    openCalls.delete(`${sessionID} ${callID}`)
    return call ? sendEvent(sessionID, name, { ...call, ...fields }) : {}
  }

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const userParts = parts.filter((part) => !part.synthetic)
      if (!userParts.length) return
      const prompt = userParts.map((part) => part.text ?? "").join("\n")
      const reply = await sendEvent(sessionID, "UserPromptSubmit", { prompt, turn_id: message.id })
      if (!reply.additionalContext) return
      const ids = { id: `${parts.at(-1).id}txfs`, sessionID, messageID: message.id }
      parts.push({ ...ids, type: "text", text: reply.additionalContext, synthetic: true })
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const call = { tool_name: tool, tool_input: args }
      if (new RegExp(settings.after).test(tool)) {
        call.tool_use_id = callID // The server does not receive it, so calls of txfs tools omit it.
        openCalls.set(`${sessionID} ${callID}`, call)
      }
      if (!new RegExp(settings.before).test(tool)) return
      const reply = await sendEvent(sessionID, "PreToolUse", call)
      if (reply.permissionDecision !== "deny") return
      openCalls.delete(`${sessionID} ${callID}`)
      throw new Error(reply.permissionDecisionReason)
    },
    "tool.execute.after": async ({ sessionID, callID }, result) => {
      const tool_response = { truncated: result?.metadata?.truncated }
      const reply = await endCall(sessionID, callID, "PostToolUse", { tool_response })
      if (reply.additionalContext && result) result.output += `\n\n${reply.additionalContext}`
    },
    event: async ({ event: { type, properties } }) => {
      const part = type === "message.part.updated" ? properties.part : undefined
      if (part?.state?.status === "error") await endCall(part.sessionID, part.callID, "PostToolUseFailure")
      if (type === "session.idle") await sendEvent(properties.sessionID, "Stop")
    },
    dispose: async () => {
      await Promise.all([...sessions.keys()].map((sessionID) => sendEvent(sessionID, "SessionEnd")))
    },
  }
}
