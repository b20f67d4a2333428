export const API_SETTINGS = {};
