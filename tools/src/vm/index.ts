export { GUEST_IP, GUESTS } from './guests.js';
export { startMachine } from './machine.js';
