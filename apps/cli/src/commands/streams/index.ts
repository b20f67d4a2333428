import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { addKubeconfigCommand } from './kubeconfig.js';
import { addStreamsCommand } from './streams.js';

export function addStreamCommands(program: Command, scope: Scope): void {
  addStreamsCommand(program, scope);
  addKubeconfigCommand(program, scope);
}
