import { messageOf, ownSocket, type Scope } from '@caulk/scope';
import type { Ending } from '../ending.js';
import { DEFAULT_LIMITS, type Limits } from '../limits.js';
import { endingOf, idleWatchdog, onCut, type RelayOptions, whileClientWaits } from '../relay.js';
import { acceptUpgrade, type Agreement, negotiate, type Upgrade } from '../wire/upgrade.js';
import { ClientSession } from './client.js';
import type { CommandStreams } from './messages.js';
import { type CommandOutput, dialCommand, type RemoteCommand } from './remote.js';
import { closeIsEndOfInput, COMMAND_PROTOCOLS } from './transports.js';

export interface CommandRelayOptions extends RelayOptions {
  streams: CommandStreams;
  /** The streams that `locate` asks the runtime for, if they are not the client's. */
  runtimeStreams?: CommandStreams;
  /** An attach. Its reader holds up the container's output, so it may stall only briefly. */
  attach?: boolean;
  /** Asks the runtime for its streaming URL. `scope` aborts if the client leaves. */
  locate: (scope: Scope) => Promise<string>;
  /**
   * Wraps the step that starts the command, for a caller that must watch it start.
   * `scope` aborts if the client leaves before `start` is called.
   */
  aroundStart?: (scope: Scope, start: () => Promise<RemoteCommand>) => Promise<RemoteCommand>;
}

export interface CommandOutcome extends Ending {
  exitCode?: number;
  /**
   * Set if the stream ended before its command did. The command was sent EOF, and then it either
   * `ended` or was `left` running.
   */
  abandoned?: 'ended' | 'left';
}

const RUNTIME_GONE = 'the container runtime closed the stream before the command ended';

/**
 * Serves one exec or attach from a runtime, and resolves once both connections have closed.
 * It rejects only while the upgrade is unanswered, with an `UpgradeError` or what `locate` threw.
 */
export async function relayCommand(
  owner: Scope,
  upgrade: Upgrade,
  options: CommandRelayOptions,
): Promise<CommandOutcome> {
  const { streams, signal } = options;
  const limits = { ...DEFAULT_LIMITS, ...options.limits };
  if (options.attach) limits.stallTimeoutMs = limits.blockingStallTimeoutMs;
  ownSocket(owner, upgrade.socket);
  const agreement = negotiate(upgrade.request, COMMAND_PROTOCOLS);
  await using scope = owner.child('relay');
  let url: string;
  let client: ClientSession;
  try {
    url = await whileClientWaits(scope, upgrade.socket, signal, options.locate);
    client = await acceptUpgrade(scope, upgrade, agreement, limits, (wire) => {
      return new ClientSession(scope, wire, agreement, streams, limits);
    });
  } catch (error) {
    return endingOf(scope, error);
  }
  options.onAccept?.(agreement);
  onCut(scope, signal, (ending) => client.cut(ending));
  const outcome =
    (await Promise.race([client.ended, client.opened])) ??
    (await run(scope, client, url, { ...options, limits, agreement }));
  await client.closed;
  return outcome;
}

async function run(
  scope: Scope,
  client: ClientSession,
  url: string,
  options: CommandRelayOptions & { limits: Limits; agreement: Agreement },
): Promise<CommandOutcome> {
  const { streams, limits, traffic = { bytesIn: 0, bytesOut: 0 } } = options;
  const aroundStart = options.aroundStart ?? ((_scope, start) => start());
  const idle = idleWatchdog(scope, limits, (ending) => client.cut(ending));
  let early: Ending | undefined;
  const listener: CommandOutput = {
    output(output, bytes) {
      if (early) return true;
      idle.touch();
      traffic.bytesOut += bytes.length;
      return client.write(output, bytes);
    },
    drain: () => client.resume(),
  };
  await using runtimeSide = scope.child('runtime-connection');
  let stopDialTimer = (): void => undefined;
  const dial = { begun: false, settled: false };
  const endsInput = (ending: Ending): boolean =>
    ending.reason === 'client-closed' && closeIsEndOfInput(options.agreement, streams);
  void client.ended.then((ending) => {
    early = ending;
    if (dial.settled || endsInput(ending)) return;
    // A dial that is under way may have started the command, so it gets a moment to tell.
    if (dial.begun) stopDialTimer = runtimeSide.after(limits.lingerMs, () => runtimeSide.end());
    else runtimeSide.end();
  });
  let remote: RemoteCommand;
  try {
    remote = await aroundStart(runtimeSide, () => {
      dial.begun = true;
      return dialCommand(runtimeSide, url, options.runtimeStreams ?? streams, listener, limits);
    });
  } catch (error) {
    if (early) return dial.begun ? { ...early, abandoned: 'left' } : early;
    void client.finish({ failure: messageOf(error) });
    return { reason: 'runtime-gone', message: messageOf(error) };
  } finally {
    dial.settled = true;
    stopDialTimer();
  }
  client.listen({
    stdin(bytes) {
      idle.touch();
      traffic.bytesIn += bytes.length;
      if (!remote.write(bytes)) client.pause();
    },
    stdinEnd: () => remote.endInput(),
    resize(size) {
      if (!remote.resize(size)) client.pause();
    },
    drain: () => remote.resume(),
  });

  const ending = await Promise.race([client.ended, remote.result.then(() => undefined)]);
  idle.rest();
  if (ending) {
    const delivers = endsInput(ending) && traffic.bytesIn > 0;
    const closed = remote.close(delivers ? limits.stallTimeoutMs : limits.lingerMs);
    onCut(runtimeSide, options.signal, () => void remote.close(limits.lingerMs));
    await closed;
    return { ...ending, abandoned: (await remote.result) ? 'ended' : 'left' };
  }
  const result = await remote.result;
  void client.finish(result ?? { failure: RUNTIME_GONE });
  if (!result) return { reason: 'runtime-gone', message: RUNTIME_GONE };
  if ('failure' in result) return { reason: 'completed', message: result.failure };
  return { reason: 'completed', message: '', ...(!options.attach && result) };
}
