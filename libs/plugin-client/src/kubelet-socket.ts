import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { type GrpcServer, implement } from '@caulk/grpc';
import { type RegisterRequest, RegistrationService } from '@caulk/proto/deviceplugin';
import type { Scope } from '@caulk/scope';
import { withLocalAuthority } from './authority.js';

const MAX_REQUEST_BYTES = 16 * 1024;

export function kubeletSocketIn(directory: string): string {
  return join(directory, 'kubelet.sock');
}

/** Throws if a kubelet or a Caulk answers in the directory. */
export async function refuseLiveDirectory(
  scope: Scope,
  { sockets }: Env,
  directory: string,
  mend: string,
): Promise<void> {
  const socket = kubeletSocketIn(directory);
  if (await sockets.answers(scope, socket))
    throw new Error(`a live agent serves ${socket}: ${mend}`);
}

/** Unlinks the sockets directly in the directory. Some plugins take that as their cue to register. */
export function removeSockets({ disk }: Env, directory: string): void {
  for (const { name, kind } of disk.now.list(directory)) {
    if (kind === 'socket') disk.now.remove(join(directory, name));
  }
}

/** Serves Register. What `register` throws is the plugin's answer. */
export async function serveKubeletSocket(
  scope: Scope,
  { disk, sockets }: Env,
  directory: string,
  register: (request: RegisterRequest, call: Scope) => Promise<void>,
): Promise<GrpcServer> {
  disk.now.makeDirectory(directory, 0o750);
  const registration = implement(RegistrationService, {
    async register(request, call) {
      await register(request, call.scope);
      return {};
    },
  });
  return sockets.serve(scope, kubeletSocketIn(directory), [registration], {
    wrapConnection: withLocalAuthority,
    serverOptions: { 'grpc.max_receive_message_length': MAX_REQUEST_BYTES },
  });
}
