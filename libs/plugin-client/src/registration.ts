import type { Env } from '@caulk/env';
import { type PluginInfo, RegistrationClient } from '@caulk/proto/pluginregistration';
import type { Scope } from '@caulk/scope';
import { dial } from './dial.js';
import { step } from './errors.js';

const MAX_INFO_BYTES = 16 * 1024;

export interface RegistrationTimeouts {
  pluginDialTimeoutMs: number;
  pluginInfoTimeoutMs: number;
  pluginNotifyTimeoutMs: number;
}

export interface Handshake {
  info: PluginInfo;
  /** Tells the plugin that it is registered or, given a refusal, why not. */
  notify: (refusal?: string) => Promise<void>;
}

/** Dials a registration socket and asks what it is. `scope` owns the connection. */
export async function beginHandshake(
  scope: Scope,
  { sockets }: Env,
  socket: string,
  timeouts: RegistrationTimeouts,
): Promise<Handshake> {
  const { pluginInfoTimeoutMs: infoMs, pluginNotifyTimeoutMs: notifyMs } = timeouts;
  const channelOptions = { 'grpc.max_receive_message_length': MAX_INFO_BYTES };
  const connection = sockets.connect(scope, RegistrationClient, socket, { channelOptions });
  await dial(sockets, connection, 'the registration socket', timeouts.pluginDialTimeoutMs);
  const info = await step('GetInfo', infoMs, connection.call('getInfo', {}, { timeoutMs: infoMs }));
  const notify = async (refusal?: string): Promise<void> => {
    const outcome = { pluginRegistered: refusal === undefined, error: refusal ?? '' };
    const told = connection.call('notifyRegistrationStatus', outcome, { timeoutMs: notifyMs });
    await step('NotifyRegistrationStatus', notifyMs, told);
  };
  return { info, notify };
}
