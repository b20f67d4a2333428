export { acceptCommand, type CommandClient, type CommandInput } from './command/client.js';
export type { CommandResult, CommandStreams, Output, TerminalSize } from './command/messages.js';
export { type CommandOutcome, type CommandRelayOptions, relayCommand } from './command/relay.js';
export { type CommandOutput, dialCommand, type RemoteCommand } from './command/remote.js';
export { type Ending, type EndReason, StreamEndedError } from './ending.js';
export { type PortForwardRelayOptions, relayPortForward } from './forward/relay.js';
export { DEFAULT_LIMITS, type Limits } from './limits.js';
export type { RelayOptions, Traffic } from './relay.js';
export { type Agreement, type Upgrade, UpgradeError } from './wire/upgrade.js';
