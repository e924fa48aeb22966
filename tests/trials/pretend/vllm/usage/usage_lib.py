class UsageContext:
    OPENAI_API_SERVER = 1
